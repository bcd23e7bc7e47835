"""How intertracker's interaction detector is trained. Its other parts come already trained."""

from __future__ import annotations

from collections.abc import Sequence

from handzoo.models.intertracker.model import InterTracker
from handzoo.scene import Scene
from handzoo.training.interaction_stages import branch_stage, collect_links, link_stage
from handzoo.training.loop import Run
from handzoo.training.storage import cached
from handzoo.training.views import ViewCache


def train(model: InterTracker, photos: Sequence[Scene], run: Run) -> None:
    interaction = model.interaction
    views = ViewCache(photos, model.trunk, run.cache / "views")
    run.fit(branch_stage(interaction.context, views, epochs=9))
    if run.includes("links"):
        examples = cached(
            run.folder / "checkpoints" / "link_examples.pt",
            lambda: collect_links(model.detector, interaction, views),
            run.device,
        )
        run.fit(link_stage(interaction.links, examples, epochs=15))
