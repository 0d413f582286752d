"""Convolutions whose kernel is an `FCKANLayer`."""

from .modules import Conv, FCKANConv1d, FCKANConv2d, FCKANConv3d

BY_AXES: dict[int, type[Conv]] = {1: FCKANConv1d, 2: FCKANConv2d, 3: FCKANConv3d}

__all__ = ["BY_AXES", "Conv", "FCKANConv1d", "FCKANConv2d", "FCKANConv3d"]
