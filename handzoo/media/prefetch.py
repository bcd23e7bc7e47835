"""Decode ahead of the model, in batches, with a bound on memory."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from handzoo.media.errors import MediaError

T = TypeVar("T")


def prefetched_batches(items: Iterable[T], size: int) -> Iterator[list[T]]:
    """Yield lists of up to `size` items while a thread produces the next ones.

    If a file breaks off, the items before the break come first and then the error.
    """
    if size < 1:
        raise ValueError(f"batch must be 1 or more, got {size}")
    remaining = iter(items)
    batch: list[T] = []
    with ThreadPoolExecutor(1, "handzoo-decode") as thread:
        ahead = deque(thread.submit(next, remaining, None) for _ in range(size + 1))
        try:
            while (item := ahead.popleft().result()) is not None:
                ahead.append(thread.submit(next, remaining, None))
                batch.append(item)
                if len(batch) == size:
                    yield batch
                    batch = []
        except MediaError:
            if batch:
                yield batch
            raise
    if batch:
        yield batch
