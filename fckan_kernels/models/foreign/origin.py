"""What a replacement remembers of the layer that it replaced, and how it reads that layer's states."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor, nn

from ...nn import Network, RationalActivation
from ...nn.conv import BY_AXES
from .checkpoints import filled
from .parts import Tensors
from .sources import SOURCES, efficient_kan
from .state import State

# The children of torch-conv-kan's layer that follow its convolutions. The replacement takes them as they are.
AFTER_CONVOLUTION = ("layer_norm", "prelus", "dropout")


def _network(converted: Any, factory: dict[str, Any]) -> tuple[Network, Tensors]:
    spec, tensors = converted
    return filled(spec, tensors, **factory), {f"stages.0.{name}": each for name, each in tensors.items()}


def _convolution(state: State, *, base_activation: str, **geometry: Any) -> tuple[nn.Module, Tensors]:
    """On a patch, each group of torch-conv-kan's layer is an efficient-kan layer without a scaler."""
    knots, kernel_size = state.take("grid", None), geometry["kernel_size"]
    layers, tensors = [], Tensors()
    for group in range(geometry["groups"]):
        base = state.take(f"base_conv.{group}.weight", None, None, *kernel_size)
        outputs, channels = base.shape[:2]
        spline = state.take(f"spline_conv.{group}.weight", outputs, None, *kernel_size)
        if spline.shape[1] % channels:
            raise ValueError(f"expected spline_conv.{group} to read equally many curves of each channel")
        on_patches = {
            "base_weight": base.flatten(1),
            "spline_weight": spline.flatten(2).unflatten(1, (channels, -1)).transpose(2, 3).flatten(1, 2),
            "grid": knots.expand(base[0].numel(), -1),
        }
        converted = efficient_kan(State(on_patches), base_activation=base_activation)
        layer, own = _network(converted, state.factory())
        layers.append(layer)
        tensors |= {f"conv.layers.{group}.{name}": each for name, each in own.items()}
    return nn.ModuleDict({"conv": BY_AXES[len(kernel_size)].from_layers(layers, **geometry)}), tensors


def _rational(state: State, *, groups: int, signed: bool) -> tuple[nn.Module, Tensors]:
    tensors = {
        "numerator": state.take("weight_numerator", 1, 6),
        "denominator": state.take("weight_denominator", groups, 4),
    }
    activation = RationalActivation(groups, groups, signed=signed, **state.factory())
    with torch.no_grad():
        for name, tensor in tensors.items():
            activation.get_parameter(name).copy_(tensor)
    return activation, tensors


@dataclass(frozen=True, eq=False)
class Origin:
    """All that is needed to turn a state of one live layer into one of our modules."""

    source: str
    """A name in `SOURCES`, `conv_kan` or `kat`."""
    options: dict[str, Any]
    """The keywords of that source's converter."""
    shapes: dict[str, torch.Size]
    """The entries of the layer's state that the replacement takes over."""
    implied: Tensors = field(default_factory=dict)
    """Tensors that the converter needs and the layer's state lacks."""

    def translate(self, state: Mapping[str, Tensor]) -> tuple[nn.Module, Tensors]:
        """A module of ours with the values of `state`, and the tensors that it was filled from.

        Those tensors have the names that they have in the module. Autograd links each to the entry of `state`
        that it was cut from.
        """
        theirs = State({**state, **{key: each for key, each in self.implied.items() if key not in state}})
        if self.source in SOURCES:
            result = _network(SOURCES[self.source][0](theirs, **self.options), theirs.factory())
        else:
            build: Any = {"conv_kan": _convolution, "kat": _rational}[self.source]
            result = build(theirs, **self.options)
        theirs.check_all_read()
        return result

    def check(self, state: Mapping[str, Any]) -> None:
        """Raise unless `state` has all the entries that the layer's own had, in the same shapes."""
        for key, shape in self.shapes.items():
            if key not in state:
                raise ValueError(f"it lacks {key}")
            if (found := getattr(state[key], "shape", None)) != shape:
                raise ValueError(f"expected {key} of shape {list(shape)}, got {list(found or ())}")
