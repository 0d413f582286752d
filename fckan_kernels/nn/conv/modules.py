"""Convolutions whose kernel is an `FCKANLayer`."""

import dataclasses
import inspect
import math
from collections.abc import Iterator, Sequence
from typing import Any, ClassVar, Self

import numpy as np
import torch
from torch import Tensor, nn

from ...backends.reference.convolution import gather
from ...backends.window import Window
from ...limits import whole_number
from ...ops.patches import patches_per_tile, tiles
from ..inputs import as_traced_step
from ..layers import FCKANLayer, Functions
from ..network import Network
from ..printing import describe, framed
from ..spec import one_of
from .kernel import run_layers

Size = int | Sequence[int]
_PLACING = ("stride", "padding", "dilation", "padding_mode")


def _for_each_axis(name: str, value: Size, axes: int, low: int) -> tuple[int, ...]:
    values: Any = value if np.ndim(value) else [value] * axes
    if len(values) != axes:
        raise ValueError(f"expected {name} to be a whole number or a sequence of {axes}, got {value!r}")
    return tuple(whole_number(name, each, low) for each in values)


class Conv(nn.Module):
    """What the convolutions of one, two and three axes share."""

    AXES: ClassVar[tuple[str, ...]]
    stride: tuple[int, ...]
    padding: tuple[int, ...] | str
    dilation: tuple[int, ...]
    padding_mode: str

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Size,
        stride: Size = 1,
        padding: Size | str = 0,
        dilation: Size = 1,
        groups: int = 1,
        bias: bool = True,
        padding_mode: str = "zeros",
        device: Any = None,
        dtype: torch.dtype | None = None,
        *,
        functions: Functions = ("dog", "bs"),
        combine: str = "learned",
        **options: Any,
    ) -> None:
        super().__init__()
        axes = len(self.AXES)
        self.groups = groups = whole_number("groups", groups, 1)
        for name, channels in (("in_channels", in_channels), ("out_channels", out_channels)):
            if whole_number(name, channels, 1) % groups:
                raise ValueError(f"expected {name} to be divisible by groups={groups}, got {channels}")
        self.kernel_size = _for_each_axis("kernel_size", kernel_size, axes, 1)
        self._place(stride, padding, dilation, padding_mode)
        self.in_channels = int(in_channels)
        layers = [
            FCKANLayer(
                in_channels // groups * math.prod(self.kernel_size),
                out_channels // groups,
                functions,
                combine,
                bias=bias,
                device=device,
                dtype=dtype,
                **self._options_of_group(group, options),
            )
            for group in range(groups)
        ]
        self.layers: Any = nn.ModuleList(layers)
        self.out_channels = sum(layer.out_features for layer in layers)

    def _place(self, stride: Size, padding: Size | str, dilation: Size, padding_mode: str) -> None:
        """Check the settings that place the kernel on an image, and store them with their `Window`."""
        axes = len(self.AXES)
        stride = _for_each_axis("stride", stride, axes, 1)
        dilation = _for_each_axis("dilation", dilation, axes, 1)
        one_of("padding_mode", padding_mode, ("zeros", "skip", "reflect", "replicate", "circular"))
        bare = Window(self.kernel_size, stride, dilation)
        if isinstance(padding, str):
            one_of("padding", padding, ("same", "valid"))
            if padding == "same" and max(stride) > 1:
                raise ValueError(f"expected a stride of 1 with padding='same', got {stride}")
            spans = [bare.span(axis) for axis in range(axes)]
            margins = [((span - 1) // 2, span // 2) if padding == "same" else (0, 0) for span in spans]
        else:
            padding = _for_each_axis("padding", padding, axes, 0)
            margins = [(each, each) for each in padding]
        vars(self).update(stride=stride, padding=padding, dilation=dilation, padding_mode=padding_mode)
        self._window = dataclasses.replace(bare, margins=tuple(margins), skip=padding_mode == "skip")

    def _placing(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in _PLACING}

    def __setattr__(self, name: str, value: Any) -> None:
        """As on `nn.Conv2d`, a new `stride`, `padding`, `dilation` or `padding_mode` takes effect."""
        if name in _PLACING:
            self._place(**self._placing() | {name: value})
        else:
            super().__setattr__(name, value)

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        self._place(**self._placing())  # the window in a pickle of 0.2.0 always has two axes, and no margins

    def _options_of_group(self, group: int, options: dict[str, Any]) -> dict[str, Any]:
        """A grid setting for each channel becomes one for each value in the group's patches."""
        options = dict(options)
        for name, dimensions in (("grid_size", 1), ("grid_range", 2)):
            if np.ndim(options.get(name, 0)) == dimensions and len(options[name]) == self.in_channels:
                channels = np.split(np.asarray(options[name]), self.groups)[group]
                options[name] = channels.repeat(math.prod(self.kernel_size), axis=0)
        return options

    def geometry(self) -> dict[str, Any]:
        """The constructor's keywords that say which patches each layer reads."""
        names = ("kernel_size", "stride", "padding", "dilation", "groups", "padding_mode")
        return {name: getattr(self, name) for name in names}

    @classmethod
    def from_layers(cls, layers: Sequence[Network], **geometry: Any) -> Self:
        """The convolution that applies `layers`, one for each group."""
        if len(layers) != geometry["groups"] or len({each.in_features for each in layers}) != 1:
            raise ValueError(f"expected {geometry['groups']} layers of one width, got {len(layers)}")
        channels, left = divmod(layers[0].in_features, math.prod(geometry["kernel_size"]))
        if left:
            raise ValueError(f"expected layers that read whole patches, got {layers[0].in_features} inputs")
        conv = cls(channels * len(layers), len(layers), device="meta", **geometry)
        conv.layers = nn.ModuleList(layers)
        conv.out_channels = sum(layer.out_features for layer in layers)
        return conv

    def reset_parameters(self) -> None:
        for layer in self.layers:
            layer.reset_parameters()

    def _check(self, x: Tensor) -> None:
        if not isinstance(x, Tensor):
            raise TypeError(f"expected a tensor, got {type(x).__name__}")
        axes = len(self.AXES)
        if x.dim() not in (axes + 1, axes + 2) or x.shape[-axes - 1] != self.in_channels:
            raise ValueError(
                f"expected an input of shape [batch, {self.in_channels}, {', '.join(self.AXES)}], "
                f"with or without the batch, got {list(x.shape)}"
            )
        if not x.is_floating_point():
            raise TypeError(f"expected a floating-point input, got {x.dtype}")
        for axis, name in enumerate(self.AXES):
            size, span = x.shape[axis - axes] + sum(self._window.margins[axis]), self._window.span(axis)
            if size < span:
                raise ValueError(f"expected a padded {name} of at least the kernel's {span}, got {size}")

    def _images(self, x: Tensor) -> Tensor:
        self._check(x)
        return x if x.dim() == len(self.AXES) + 2 else x[None]

    def _padded(self, images: Tensor) -> Tensor:
        mode = "constant" if self.padding_mode in ("zeros", "skip") else self.padding_mode
        sides = self._window.sides()
        return nn.functional.pad(images, sides, mode) if any(sides) else images

    def patches(self, x: Tensor) -> Iterator[tuple[FCKANLayer, Tensor]]:
        """Each group's layer with the `[rows, features]` patches that it reads from `x`, in chunks.

        With `padding_mode="skip"`, a tap that falls outside the image is 0 here.
        """
        images, window = self._padded(self._images(x)), self._window.unpadded()
        for layer, share in zip(self.layers, images.chunk(self.groups, dim=1), strict=True):
            fused = all(term.function.built_in for block in layer.blocks() for term in block.terms)
            limit = patches_per_tile(share, layer.in_features, layer.out_features, fused)
            for _, pixels in tiles(window, share, limit) if len(share) else ():
                yield layer, gather(share[pixels], window, 1)[0]

    def forward(self, x: Tensor) -> Tensor:
        if isinstance(x, torch.fx.Proxy):
            return as_traced_step(self, x)
        images, window = self._images(x), self._window
        if self.padding_mode not in ("zeros", "skip"):
            images, window = self._padded(images), window.unpadded()
        y = run_layers(list(self.layers), window, images)
        return y if x.dim() == y.dim() else y.squeeze(0)

    def __repr__(self) -> str:
        defaults = inspect.signature(Conv).parameters
        settings = [
            f"{name}={value!r}"
            for name, value in self.geometry().items()
            if value not in (defaults[name].default, (defaults[name].default,) * len(self.AXES))
        ]
        head = ", ".join([str(self.in_channels), str(self.out_channels), *settings])
        return framed(self, [head, *describe(self.layers[0].spec)])


class FCKANConv1d(Conv):
    """`FCKANConv2d` for signals: `[batch, in_channels, length]` to `[batch, out_channels, length']`.

    Example:
        >>> FCKANConv1d(4, 8, 5, stride=2)(torch.randn(32, 4, 100)).shape
        torch.Size([32, 8, 48])
    """

    AXES = ("length",)


class FCKANConv2d(Conv):
    """An `FCKANLayer` on each patch: `[batch, in_channels, h, w]` to `[batch, out_channels, h', w']`.

    The positional arguments are `nn.Conv2d`'s and the other keywords are `FCKANLayer`'s; a list for
    `grid_size` or `grid_range` has one entry for each input channel. `layers[g]` serves group `g`, and
    reads a patch in the order of `nn.functional.unfold`. Padding passes through the curves like any value,
    except with `padding_mode="skip"`, where a tap that falls outside the image adds nothing.

    Example:
        >>> FCKANConv2d(3, 16, 3, padding="same")(torch.randn(8, 3, 32, 32)).shape
        torch.Size([8, 16, 32, 32])
    """

    AXES = ("height", "width")


class FCKANConv3d(Conv):
    """`FCKANConv2d` for volumes: `[batch, in_channels, d, h, w]` to `[batch, out_channels, d', h', w']`.

    Example:
        >>> FCKANConv3d(1, 4, 3, padding=1, padding_mode="skip")(torch.randn(2, 1, 8, 16, 16)).shape
        torch.Size([2, 4, 8, 16, 16])
    """

    AXES = ("depth", "height", "width")
