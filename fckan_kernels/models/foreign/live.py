"""Recognising another library's layer by its tensors and attributes, and reading its settings.

Projects copy these classes and rename them, so a class's name decides nothing. What is read here is only a
claim about the layer, which `probe.py` then tests.
"""

import copy
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from .origin import AFTER_CONVOLUTION, Origin
from .parts import Tensors

Options = dict[str, Any]

_ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "silu": nn.functional.silu,
    "gelu": nn.functional.gelu,
    "identity": torch.clone,
    "zero": torch.zeros_like,
}


def _attribute(owner: Any, name: str) -> Any:
    """`getattr` without a wrapper's `__getattr__`, which passes off its child's attributes as its own."""
    try:
        return object.__getattribute__(owner, name)
    except AttributeError:
        tables = (owner._parameters, owner._buffers, owner._modules) if isinstance(owner, nn.Module) else ()
        return next((table[name] for table in tables if name in table), None)


def _find(module: nn.Module, path: str) -> Any:
    """The attribute at a dotted `path`, or `None`."""
    return functools.reduce(_attribute, path.split("."), module)


def _base(layer: nn.Module, name: str = "base_activation") -> list[Options]:
    """The layer's activation, be it a module or a function, known by the curve that it draws."""
    if (activation := _find(layer, name)) is None:  # it is written into `forward`
        return [{name: "silu"}, {name: "gelu"}]
    x = torch.linspace(-30, 30, 601, dtype=torch.float64, device="cpu")
    try:
        y = getattr(activation, "forward", activation)(x.clone())
        return [{name: next(key for key, curve in _ACTIVATIONS.items() if y.allclose(curve(x), atol=1e-6))}]
    except Exception:
        shown = getattr(activation, "__name__", None) or repr(activation)
        raise ValueError(f"its {name} is {shown}, and the kernels have SiLU, GELU and the identity") from None


def _each_with(guesses: list[Options], **known: Any) -> list[Options]:
    return [guess | known for guess in guesses]


def _gaussians(layer: nn.Module) -> list[Options]:
    width = _find(layer, "rbf.denominator")
    return _each_with(_base(layer), denominator=None if width is None else float(width))


def _faster_kan(_: nn.Module) -> list[Options]:
    """Nothing that FasterKAN's versions hold tells them apart, so the probe has to."""
    versions = [(False, False), (False, True), (True, True)]
    return [{"cuda_version": cuda, "use_inv_denominator": scaled} for cuda, scaled in versions]


def _wav_kan(layer: Any) -> list[Options]:
    return [{"wavelet": layer.wavelet_type, "fold_window": False}]


def _fc_kan(network: Any) -> list[Options]:
    guesses = _gaussians(network.layers[0])
    return _each_with(guesses, functions=tuple(network.func_list), combine=network.combined_type)


def _fc_kan_layer(_: nn.Module) -> list[Options]:
    raise ValueError("FC-KAN's layers pass on a stack of branches, so only a whole FC_KAN can be converted")


def _pykan_layer(layer: nn.Module) -> list[Options]:
    return _base(layer, "base_fun")


def _pykan_network(network: Any) -> list[Options]:
    first, kept = network.act_fun[0], _find(network, "input_id")
    if kept is not None and not kept.is_meta and kept.tolist() != list(range(len(first.coef))):
        raise ValueError("prune_input has made it pick some of its inputs; see from_state_dict")
    return _each_with(
        _pykan_layer(first),
        mult_arity=copy.deepcopy(_find(network, "mult_arity")),
        symbolic_enabled=getattr(network, "symbolic_enabled", True),
        funs_name=copy.deepcopy([_find(layer, "funs_name") for layer in network.symbolic_fun]),
    )


def _conv_kan(layer: Any) -> list[Options]:
    first = layer.base_conv[0]
    geometry = {name: getattr(first, name) for name in ("kernel_size", "stride", "padding", "dilation")}
    mode = first.padding_mode.replace("zeros", "skip")
    return _each_with(_base(layer), groups=len(layer.base_conv), padding_mode=mode, **geometry)


def _kat(layer: Any) -> list[Options]:
    """KAT's GPU kernels and its PyTorch version have the same tensors, but not the same denominator."""
    return [{"groups": layer.num_groups, "signed": signed} for signed in (False, True)]


class Kind(NamedTuple):
    """A kind of live layer."""

    source: str
    marks: str
    """The attributes that it has, separated by spaces."""
    options: Callable[[Any], list[Options]]
    """Reads its converter's keywords. Where the layer does not show one, there is a set for each guess."""
    whole: bool = False
    """Whether it is a network that reaches into its layers, so that they cannot be replaced one by one."""


# A layer is of the first kind whose marks it has.
_KINDS = (
    Kind("conv_kan", "base_conv.0 spline_conv.0 layer_norm prelus grid", _conv_kan),
    Kind("kat", "weight_numerator weight_denominator num_groups", _kat),
    Kind("cheby_kan", "cheby_coeffs", lambda _: [{}]),
    Kind("pykan", "act_fun.0.scale_sp symbolic_fun", _pykan_network, whole=True),
    Kind("pykan", "coef scale_base scale_sp grid", _pykan_layer),
    Kind("wav_kan", "wavelet_weights scale translation wavelet_type", _wav_kan),
    Kind("fc_kan", "layers.0.spline_weight func_list combined_type", _fc_kan, whole=True),
    Kind("fc_kan", "spline_weight translation func_list", _fc_kan_layer),
    Kind("faster_kan", "spline_linear.weight rbf.inv_denominator", _faster_kan),
    Kind("fast_kan", "spline_linear.weight rbf.grid", _gaussians),
    Kind("bsrbf_kan", "base_weight spline_weight grid rbf.grid", _gaussians),
    Kind("efficient_kan", "base_weight spline_weight grid", _base),
    Kind("mlp", "base_weight layernorm", _base),
)


def kind_of(module: nn.Module) -> Kind | None:
    found = (kind for kind in _KINDS if all(_find(module, mark) is not None for mark in kind.marks.split()))
    return next(found, None)


def kept_children(layer: nn.Module, source: str) -> dict[str, Any]:
    """The children that the replacement of `layer` goes on using."""
    return {name: getattr(layer, name, None) for name in AFTER_CONVOLUTION if source == "conv_kan"}


def _implied(layer: Any, source: str, state: Tensors) -> Tensors:
    """What the converter reads and some copies of the class leave out of their states."""
    if source == "cheby_kan" and "arange" not in state:
        return {"arange": torch.arange(layer.cheby_coeffs.shape[-1], device="cpu")}
    if source == "wav_kan" and "weight1" not in state:  # unused
        return {"weight1": torch.zeros((), dtype=layer.scale.dtype, device="cpu").expand(layer.scale.shape)}
    grids = {key: _find(layer, key) for key in ("grid", "rbf.grid") if key not in state}
    grids = {key: grid for key, grid in grids.items() if isinstance(grid, Tensor)}
    if any(grid.is_meta for grid in grids.values()):
        raise ValueError("its grid is on the meta device, and no checkpoint holds it")
    return {key: grid.detach().to("cpu", copy=True) for key, grid in grids.items()}


def origins(layer: nn.Module, kind: Kind) -> list[Origin]:
    """The descriptions that `layer` may fit. Raises a `ValueError` if we lack one of its settings."""
    kept = kept_children(layer, kind.source)
    state = {key: value for key, value in layer.state_dict().items() if key.split(".")[0] not in kept}
    if odd := [key for key, value in state.items() if not isinstance(value, Tensor)]:
        raise ValueError(f"its state has {odd[0]}, which is not a tensor")
    shapes, implied = {key: value.shape for key, value in state.items()}, _implied(layer, kind.source, state)
    return [Origin(kind.source, options, shapes, implied) for options in kind.options(layer)]
