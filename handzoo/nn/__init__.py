"""Standalone layers and losses. They need only torch."""

from handzoo.nn.affinity import AffinityPooling
from handzoo.nn.correlation import SiameseCorrelation

__all__ = ["AffinityPooling", "SiameseCorrelation"]
