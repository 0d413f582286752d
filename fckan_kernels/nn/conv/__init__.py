"""Convolutions whose kernel is an `FCKANLayer`."""

from .modules import Conv, FCKANConv1d, FCKANConv2d, FCKANConv3d

__all__ = ["Conv", "FCKANConv1d", "FCKANConv2d", "FCKANConv3d"]
