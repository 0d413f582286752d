"""The modules: a spec, and the terms, blocks, stages and networks that are built from it."""

from .layers import FCKAN, KAN, FCKANLayer, KANLayer
from .network import Network

__all__ = ["FCKAN", "KAN", "FCKANLayer", "KANLayer", "Network"]
