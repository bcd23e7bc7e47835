"""Standalone layers and losses. They need only torch."""

from handzoo.nn.affinity import AffinityPooling
from handzoo.nn.contact import ContactHead, ContactLoss, SpatialAttention, contact_loss
from handzoo.nn.correlation import SiameseCorrelation
from handzoo.nn.focal import FocalLoss
from handzoo.nn.interaction import Interaction, InteractionHead, compatibility, interaction_loss
from handzoo.nn.siamcar import SiamCARHead, SiamCARMaps, siamcar_loss
from handzoo.nn.supcon import ProjectionHead, SupConLoss

__all__ = [
    "AffinityPooling",
    "ContactHead",
    "ContactLoss",
    "FocalLoss",
    "Interaction",
    "InteractionHead",
    "ProjectionHead",
    "SiamCARHead",
    "SiamCARMaps",
    "SiameseCorrelation",
    "SpatialAttention",
    "SupConLoss",
    "compatibility",
    "contact_loss",
    "interaction_loss",
    "siamcar_loss",
]
