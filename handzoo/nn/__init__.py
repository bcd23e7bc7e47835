"""Standalone layers and losses. They need only torch."""

from handzoo.nn.affinity import AffinityPooling
from handzoo.nn.contact import ContactHead, ContactLoss, SpatialAttention, contact_loss
from handzoo.nn.correlation import SiameseCorrelation

__all__ = [
    "AffinityPooling",
    "ContactHead",
    "ContactLoss",
    "SiameseCorrelation",
    "SpatialAttention",
    "contact_loss",
]
