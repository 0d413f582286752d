"""The modules: a spec, and the terms, blocks, stages and networks that are built from it."""

from .activation import KANActivation, RationalActivation
from .conv import FCKANConv1d, FCKANConv2d, FCKANConv3d
from .layers import FCKAN, KAN, FCKANLayer, KANLayer
from .network import Network
from .weight_decay import param_groups

__all__ = [
    "FCKAN",
    "KAN",
    "FCKANConv1d",
    "FCKANConv2d",
    "FCKANConv3d",
    "FCKANLayer",
    "KANActivation",
    "KANLayer",
    "Network",
    "RationalActivation",
    "param_groups",
]
