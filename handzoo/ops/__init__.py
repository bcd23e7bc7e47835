"""Tensor operators. They need only torch."""

from handzoo.ops.affinity import affinity_pool
from handzoo.ops.native import NativeStatus, native_status
from handzoo.ops.path_signature import path_signature
from handzoo.ops.xcorr import depthwise_xcorr

__all__ = ["NativeStatus", "affinity_pool", "depthwise_xcorr", "native_status", "path_signature"]
