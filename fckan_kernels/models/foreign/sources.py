"""One converter for each library. Its keywords are the settings that a state cannot reveal."""

from collections.abc import Callable, Sequence
from typing import Any

import torch

from ...functions import BUILT_IN, RSWAF, Chebyshev, DoG, Linear, SiLU, Wavelet, resolve
from ...functions.combiners import COMBINERS
from ...limits import MAX_BRANCHES, whole_number
from ...nn.spec import NetworkSpec, one_of
from .. import published
from . import stored_grids
from .parts import Part, Tensors, base_function, chain, in_stage
from .state import Layer, State

Converted = tuple[NetworkSpec, Tensors]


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


def faster_kan(state: State) -> Converted:
    def part(layer: Layer) -> Part:
        layer.take("rbf.inv_denominator")  # its forward pass ignores it
        radial, centres = stored_grids.radial(layer, RSWAF, width=1.0)
        weight = layer.flat_weight("spline_linear.weight", None, radial.coefficients, None)
        inputs, _, outputs = weight.shape
        tensors = {"terms.0.weight": weight, "terms.0.grid.points": centres}
        return Part(published.faster_kan(inputs, outputs, radial), tensors | layer.norm(inputs))

    return chain([part(layer) for layer in state.layers()])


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


def wav_kan(state: State, *, wavelet: str) -> Converted:
    one_of("wavelet", wavelet, [name for name, kind in BUILT_IN.items() if issubclass(kind, Wavelet)])

    def part(layer: Layer) -> Part:
        weight = layer.take("wavelet_weights", None, None).T
        inputs, outputs = weight.shape
        layer.take("weight1", outputs, inputs)  # its forward pass ignores it
        if wavelet == "shannon":
            window = torch.hamming_window(inputs, periodic=False, dtype=torch.float64, device="cpu")
            weight = weight.cpu() * window[:, None]
        tensors = {"terms.0.weight": weight} | _shifts(layer, inputs, outputs)
        for name in ("weight", "bias", "running_mean", "running_var"):
            tensors[f"steps.batch_norm.{name}"] = layer.take(f"bn.{name}", outputs)
        tensors["steps.batch_norm.num_batches_tracked"] = layer.take("bn.num_batches_tracked")
        return Part(published.wav_kan(inputs, outputs, resolve(wavelet)), tensors)

    return chain([part(layer) for layer in state.layers()])


def _pykan_nodes(state: State, depth: int, inputs: int, nodes: int, symbolic_enabled: bool) -> Tensors:
    """What a pykan network keeps beside each layer."""
    state.take(f"symbolic_fun.{depth}.affine", nodes, inputs, 4)
    symbolic = state.take(f"symbolic_fun.{depth}.mask", nodes, inputs).nonzero()
    if symbolic_enabled and len(symbolic):
        node, source = symbolic[0].tolist()
        raise ValueError(
            f"symbolic_fun.{depth}.mask marks symbolic edges, such as ({depth}, {source}, {node}), and a "
            "state does not say which formulas they have; call unfix_symbolic_all() before taking it"
        )
    node_scale = state.take(f"node_scale_{depth}", None)
    return {
        "steps.affine.scale": state.take(f"subnode_scale_{depth}", nodes),
        "steps.affine.shift": state.take(f"subnode_bias_{depth}", nodes),
        "steps.output_affine.scale": node_scale,
        "steps.output_affine.shift": state.take(f"node_bias_{depth}", len(node_scale)),
    }


def pykan(
    state: State, *, base_fun: Any = "silu", mult_arity: Any = 2, symbolic_enabled: bool = True
) -> Converted:
    def part(depth: int, layer: Layer) -> Part:
        weight = layer.take("coef", None, None, None).transpose(1, 2)
        inputs, coefficients, nodes = weight.shape
        # Where two knots coincide pykan zeroes the curves around them, which are then no B-splines.
        spline, knots = stored_grids.spline(layer, inputs, coefficients, distinct=True)
        tensors = {"terms.0.weight": weight, "terms.0.grid.points": knots}
        for ours, theirs in (
            ("terms.0.base_weight", "scale_base"),
            ("terms.0.scaler", "scale_sp"),
            ("mask",) * 2,
        ):
            tensors[ours] = layer.take(theirs, inputs, nodes)
        if not layer.prefix:
            return Part(published.pykan(inputs, nodes, 0, spline, affine=False), tensors)
        tensors |= _pykan_nodes(state, depth, inputs, nodes, symbolic_enabled)
        products = nodes - len(tensors["steps.output_affine.scale"])
        arities = set(mult_arity[depth + 1] if isinstance(mult_arity, Sequence) else [mult_arity])
        if products and (arities != {2} or not 0 < 2 * products <= nodes):
            raise ValueError(
                f"expected multiplication nodes of two factors each (mult_arity=2), but node_scale_{depth} "
                f"makes {nodes - products} nodes of {nodes} sums, with mult_arity={mult_arity!r}"
            )
        return Part(published.pykan(inputs, nodes - 2 * products, products, spline), tensors)

    base = None if base_fun == "zero" else base_function(base_fun, "base_fun")
    return chain([part(*layer).with_base(base) for layer in enumerate(state.layers("act_fun"))])


def cheby_kan(state: State) -> Converted:
    def part(layer: Layer) -> Part:
        weight = layer.take("cheby_coeffs", None, None, None).transpose(1, 2)
        inputs, coefficients, outputs = weight.shape
        if layer.take("arange", coefficients).tolist() != list(range(coefficients)):
            raise ValueError(f"expected {layer.prefix}arange to count the degrees from 0")
        if coefficients == 1:  # a constant, which is degree 1 with no slope
            weight = torch.cat([weight, torch.zeros_like(weight)], dim=1)
        spec = published.cheby_kan(inputs, outputs, Chebyshev(weight.shape[1] - 1))
        return Part(spec, {"terms.0.weight": weight})

    return chain([part(layer) for layer in state.layers()])


# Each source, and the end of a key that no source after it has.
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
