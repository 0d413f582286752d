"""pykan's states: its splines, its symbolic edges and its multiplication nodes."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import torch

from ...functions.elementary import elementary
from ...nn.spec import FixedSpec
from .. import published
from . import stored_grids
from .parts import Converted, Part, Tensors, base_function, chain
from .state import Layer, State


def _products(depth: int, nodes: int, outputs: int, mult_arity: Any) -> int:
    """The number of multiplication nodes. A state shows only how many more sums there are than outputs."""
    more = nodes - outputs
    shapes = f"node_scale_{depth} makes {outputs} nodes of {nodes} sums"
    if mult_arity is None and more > 1:
        raise ValueError(
            f"{shapes}, which may be {more} products of two factors or fewer products of more; "
            "pass the mult_arity that the model was built with, which is 2 unless you set it"
        )
    arities = set(mult_arity[depth + 1] if isinstance(mult_arity, Sequence) else [mult_arity or 2])
    if more and (arities != {2} or not 0 < 2 * more <= nodes):
        raise ValueError(
            f"expected multiplication nodes of two factors each (mult_arity=2), but {shapes}, "
            f"with mult_arity={mult_arity!r}"
        )
    return more


def _with_symbolic(part: Part, state: State, depth: int, enabled: bool, funs_name: Any) -> Part:
    """`part` with the layer's symbolic edges as fixed edges."""
    inputs, nodes = part.spec.in_features, part.spec.nodes
    affine = state.take(f"symbolic_fun.{depth}.affine", nodes, inputs, 4)
    mask = state.take(f"symbolic_fun.{depth}.mask", nodes, inputs).detach()
    edges = {}
    for target, source in mask.nonzero().tolist() if enabled else []:
        where = f"({depth}, {source}, {target})"
        if funs_name is None:
            raise ValueError(
                f"symbolic_fun.{depth}.mask marks symbolic edges, such as {where}, and a state does not say "
                "which formulas they have; pass funs_name=[layer.funs_name for layer in model.symbolic_fun]"
            )
        try:
            name = funs_name[depth][target][source]
        except (IndexError, TypeError):
            raise ValueError(f"expected funs_name[{depth}] to hold {nodes} lists of {inputs} names") from None
        if part.tensors["mask"][source, target]:
            raise ValueError(f"expected edge {where} to be either symbolic or a spline, but it is both")
        rate, shift, size, constant = affine[target, source]
        size, constant = (each * mask[target, source] for each in (size * (name != "0"), constant))
        if size or constant:
            function = elementary("identity" if name == "0" else name).name
            edges[FixedSpec(function, source, target)] = (size, rate, shift, constant)
    if not edges:
        return part
    fixed = tuple(sorted(edges))
    tensors = {f"fixed.numbers.{e}": torch.stack(edges[edge]) for e, edge in enumerate(fixed)}
    tensors["fixed.frame"] = affine.new_tensor([(0, 1)] * len(fixed))
    tensors["fixed.ends"] = torch.tensor([(edge.source, edge.target) for edge in fixed], device="cpu")
    return Part(dataclasses.replace(part.spec, fixed=fixed), part.tensors | tensors)


def _node_maps(state: State, depth: int, nodes: int) -> Tensors:
    node_scale = state.take(f"node_scale_{depth}", None)
    return {
        "steps.affine.scale": state.take(f"subnode_scale_{depth}", nodes),
        "steps.affine.shift": state.take(f"subnode_bias_{depth}", nodes),
        "steps.output_affine.scale": node_scale,
        "steps.output_affine.shift": state.take(f"node_bias_{depth}", len(node_scale)),
    }


def pykan(
    state: State,
    *,
    base_fun: Any = "silu",
    mult_arity: Any = None,
    symbolic_enabled: bool = True,
    funs_name: Any = None,
) -> Converted:
    def part(depth: int, layer: Layer) -> Part:
        weight = layer.take("coef", None, None, None).transpose(1, 2)
        inputs, coefficients, nodes = weight.shape
        # Where two knots coincide pykan zeroes the curves around them, which are then no B-splines.
        spline, knots = stored_grids.spline(layer, inputs, coefficients, distinct=True)
        names = {"terms.0.base_weight": "scale_base", "terms.0.scaler": "scale_sp", "mask": "mask"}
        tensors = {ours: layer.take(theirs, inputs, nodes) for ours, theirs in names.items()}
        tensors |= {"terms.0.weight": weight, "terms.0.grid.points": knots}
        if not layer.prefix:
            return Part(published.pykan(inputs, nodes, 0, spline, affine=False), tensors)
        tensors |= _node_maps(state, depth, nodes)
        products = _products(depth, nodes, len(tensors["steps.output_affine.scale"]), mult_arity)
        splines = Part(published.pykan(inputs, nodes - 2 * products, products, spline), tensors)
        return _with_symbolic(splines, state, depth, symbolic_enabled, funs_name)

    base = None if base_fun == "zero" else base_function(base_fun, "base_fun")
    return chain([part(*layer).with_base(base) for layer in enumerate(state.layers("act_fun"))])
