"""One converter for each library. Its keywords are the settings that a state cannot reveal."""

import dataclasses
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import torch

from ...functions import BUILT_IN, RSWAF, Chebyshev, DoG, Linear, SiLU, Wavelet, resolve
from ...functions.combiners import COMBINERS
from ...limits import MAX_BRANCHES, whole_number
from ...nn.spec import one_of
from .. import published
from . import stored_grids
from .parts import Converted, Part, Tensors, base_function, chain, in_stage
from .pykan import pykan
from .state import Layer, State


def _shifts(layer: Layer, inputs: int, outputs: int) -> Tensors:
    return {f"terms.0.{name}": layer.take(name, outputs, inputs).T for name in ("scale", "translation")}


def fc_kan(
    state: State,
    *,
    functions: Sequence[str],
    combine: str,
    base_activation: Any = "silu",
    denominator: float | None = None,
) -> Converted:
    names = [functions] if isinstance(functions, str) else list(functions)
    whole_number("the number of functions", len(names), 1, MAX_BRANCHES)
    for name in names:
        one_of("each of functions", name, published.FC_KAN_WEIGHTS)
    one_of("combine", combine, [name for name in COMBINERS if name != "learned"])
    layers, tensors = [], Tensors()
    for depth, layer in enumerate(state.layers()):
        base_weight = layer.take("base_weight", None, None).T
        inputs, outputs = base_weight.shape
        radial, centres = stored_grids.gaussians(layer, denominator, reach=1.5)
        spline, knots = stored_grids.spline(layer, inputs, radial.coefficients)
        weights = {
            "base_weight": base_weight,
            "spline_weight": layer.flat_weight("spline_weight", inputs, radial.coefficients, outputs),
        }
        # A layer stores the tensors of all four functions, whichever it uses.
        offered = {
            "bs": (spline, {"terms.0.grid.points": knots}),
            "rbf": (radial, {"terms.0.grid.points": centres}),
            "dog": (DoG(), _shifts(layer, inputs, outputs)),
            "base": (base_function(base_activation), {}),
        }
        layers.append(published.fc_kan_layer(inputs, outputs, [offered[name][0] for name in names]))
        tensors |= in_stage(0, depth, layer.norm(inputs))
        for branch, (name, block) in enumerate(zip(names, layers[-1], strict=True)):
            tensors |= in_stage(branch, depth, offered[name][1])
            if block.terms[0].weight_from is None:
                tensors |= in_stage(
                    branch, depth, {"terms.0.weight": weights[published.FC_KAN_WEIGHTS[name]]}
                )
    spec = published.fc_kan(layers, combine)
    mixes = spec.stages[0].combine == "concat_linear"
    if layer.prefix or mixes:
        mixing = state.take("concat_weight", outputs, None)
        if mixing.shape[1] != len(names) * outputs:
            raise ValueError(
                f"expected the {mixing.shape[1] / outputs:g} functions that concat_weight is made for, "
                f"got functions={names!r}"
            )
        tensors |= {"mixing": mixing} if mixes else {}
    return spec, tensors


def bsrbf_kan(state: State, *, base_activation: Any = "silu", denominator: float | None = None) -> Converted:
    def part(layer: Layer) -> Part:
        base_weight = layer.take("base_weight", None, None).T
        inputs, outputs = base_weight.shape
        radial, centres = stored_grids.gaussians(layer, denominator, reach=1.5)
        spline, knots = stored_grids.spline(layer, inputs, radial.coefficients)
        tensors = {
            "terms.0.weight": layer.flat_weight("spline_weight", inputs, radial.coefficients, outputs),
            "terms.0.base_weight": base_weight,
            "terms.0.grid.points": knots,
            "terms.1.grid.points": centres,
        }
        return Part(published.bsrbf_kan(inputs, outputs, spline, radial), tensors | layer.norm(inputs))

    return chain([part(layer).with_base(base_function(base_activation)) for layer in state.layers()])


def fast_kan(state: State, *, base_activation: Any = "silu", denominator: float | None = None) -> Converted:
    def part(layer: Layer) -> Part:
        radial, centres = stored_grids.gaussians(layer, denominator, reach=2.0)
        weight = layer.flat_weight("spline_linear.weight", None, radial.coefficients, None)
        inputs, _, outputs = weight.shape
        tensors = {"terms.0.weight": weight, "terms.0.grid.points": centres}
        if norm := "layer" if layer.has("layernorm.") else None:
            tensors |= layer.norm(inputs)
        if base := base_function(base_activation) if layer.has("base_linear.") else None:
            tensors["terms.1.weight"] = layer.take("base_linear.weight", outputs, inputs).T
            tensors["bias"] = layer.take("base_linear.bias", outputs)
        return Part(published.fast_kan(inputs, outputs, radial, base, norm), tensors)

    return chain([part(layer) for layer in state.layers()])


def faster_kan(
    state: State, *, cuda_version: bool | None = None, use_inv_denominator: bool | None = None
) -> Converted:
    """FasterKAN's PyTorch version ignores `inv_denominator`.

    Its CUDA version uses it, and orders the weight's columns by centre first and input second.
    """
    scaled = cuda_version if use_inv_denominator is None else use_inv_denominator

    def part(layer: Layer) -> Part:
        rate = abs(layer.take("rbf.inv_denominator").item())  # the bump is even
        if scaled and not 0 < rate < float("inf"):
            raise ValueError(f"expected {layer.prefix}rbf.inv_denominator to be finite and not 0")
        radial, centres = stored_grids.radial(layer, RSWAF, 1 / rate if scaled else 1.0)
        weight = layer.flat_weight("spline_linear.weight", None, radial.coefficients, None)
        inputs, _, outputs = weight.shape
        if cuda_version:
            weight = weight.reshape(-1, inputs, outputs).transpose(0, 1)
        tensors = {"terms.0.weight": weight, "terms.0.grid.points": centres}
        return Part(published.faster_kan(inputs, outputs, radial), tensors | layer.norm(inputs))

    converted = chain([part(layer) for layer in state.layers()])
    if scaled is None:
        warnings.warn(
            "FasterKAN's two versions save the same keys. This is read as the PyTorch one, which ignores "
            "inv_denominator; pass cuda_version=True for the one on its CUDA extension, or False to confirm",
            stacklevel=3,
        )
    return converted


def efficient_kan(state: State, *, base_activation: Any = "silu") -> Converted:
    scaler = any(layer.has("spline_scaler") for layer in state.layers())

    def part(layer: Layer) -> Part:
        base_weight = layer.take("base_weight", None, None).T
        inputs, outputs = base_weight.shape
        weight = layer.take("spline_weight", outputs, inputs, None).permute(1, 2, 0)
        spline, knots = stored_grids.spline(layer, inputs, weight.shape[1])
        tensors = {"terms.0.weight": weight, "terms.0.base_weight": base_weight, "terms.0.grid.points": knots}
        if scaler:
            tensors["terms.0.scaler"] = layer.take("spline_scaler", outputs, inputs).T
        return Part(published.efficient_kan(inputs, outputs, spline, scaler), tensors)

    return chain([part(layer).with_base(base_function(base_activation)) for layer in state.layers()])


def mlp(state: State, *, base_activation: Any = "silu") -> Converted:
    activations: dict[type, str | None] = {SiLU: "silu", Linear: None}
    if (kind := type(base_function(base_activation))) not in activations:
        raise ValueError(f"expected base_activation to be 'silu' or 'identity', got {base_activation!r}")

    def part(layer: Layer) -> Part:
        weight = layer.take("base_weight", None, None).T
        inputs, outputs = weight.shape
        tensors = {"terms.0.weight": weight} | layer.norm(inputs)
        return Part(published.mlp(inputs, outputs, activations[kind]), tensors)

    return chain([part(layer) for layer in state.layers()])


def wav_kan(state: State, fold_window: bool = True, *, wavelet: str) -> Converted:
    """Without `fold_window`, Shannon's window becomes a mask, so that the weights train as Wav-KAN's do."""
    one_of("wavelet", wavelet, [name for name, kind in BUILT_IN.items() if issubclass(kind, Wavelet)])

    def part(layer: Layer) -> Part:
        weight = layer.take("wavelet_weights", None, None).T
        inputs, outputs = weight.shape
        layer.take("weight1", outputs, inputs)  # Wav-KAN stores this weight but never uses it
        spec = published.wav_kan(inputs, outputs, resolve(wavelet))
        tensors = {"terms.0.weight": weight} | _shifts(layer, inputs, outputs)
        if wavelet == "shannon":
            window = torch.hamming_window(inputs, periodic=False, dtype=torch.float64, device="cpu")[:, None]
            if fold_window:
                tensors["terms.0.weight"] = weight.cpu() * window
            else:
                spec, tensors["mask"] = dataclasses.replace(spec, mask=True), window.expand(inputs, outputs)
        for name in ("weight", "bias", "running_mean", "running_var"):
            tensors[f"steps.batch_norm.{name}"] = layer.take(f"bn.{name}", outputs)
        tensors["steps.batch_norm.num_batches_tracked"] = layer.take("bn.num_batches_tracked")
        return Part(spec, tensors)

    return chain([part(layer) for layer in state.layers()])


def cheby_kan(state: State) -> Converted:
    def part(layer: Layer) -> Part:
        weight = layer.take("cheby_coeffs", None, None, None).transpose(1, 2)
        inputs, coefficients, outputs = weight.shape
        if layer.take("arange", coefficients).tolist() != list(range(coefficients)):
            raise ValueError(f"expected {layer.prefix}arange to count the degrees from 0")
        if coefficients == 1:  # degree 0 becomes degree 1 with a zero coefficient
            weight = torch.cat([weight, torch.zeros_like(weight)], dim=1)
        spec = published.cheby_kan(inputs, outputs, Chebyshev(weight.shape[1] - 1))
        return Part(spec, {"terms.0.weight": weight})

    return chain([part(layer) for layer in state.layers()])


# For each source: its converter, and a key's suffix that identifies its states. No later source has that
# suffix.
SOURCES: dict[str, tuple[Callable[..., Converted], str]] = {
    "cheby_kan": (cheby_kan, "cheby_coeffs"),
    "pykan": (pykan, "scale_sp"),
    "wav_kan": (wav_kan, "wavelet_weights"),
    "fc_kan": (fc_kan, "translation"),
    "faster_kan": (faster_kan, "inv_denominator"),
    "fast_kan": (fast_kan, "spline_linear.weight"),
    "bsrbf_kan": (bsrbf_kan, "rbf.grid"),
    "efficient_kan": (efficient_kan, "spline_weight"),
    "mlp": (mlp, "base_weight"),
}
