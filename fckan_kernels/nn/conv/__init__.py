"""Convolutions whose kernel is an `FCKANLayer`."""

from .modules import FCKANConv1d, FCKANConv2d

__all__ = ["FCKANConv1d", "FCKANConv2d"]
