"""A network as plain data. Constructors, presets, converters, `load` and `prune` all build from a spec."""

import dataclasses
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from ..functions import Basis, Function, GridBasis
from ..functions.combiners import COMBINERS, combiner
from ..functions.elementary import elementary
from ..functions.lookup import from_json as function_from_json
from ..functions.series import is_single_curve
from ..limits import MAX_BRANCHES, whole_number


def one_of(name: str, value: Any, choices: Iterable[Any]) -> None:
    if value not in tuple(choices):
        raise ValueError(f"expected {name} to be one of {', '.join(map(repr, choices))}, got {value!r}")


def parse_base(base: Any) -> bool | str:
    """A layer's `base` as `False`, `True` (for SiLU) or `"gelu"`."""
    if isinstance(base, str) or callable(base):
        one_of("base", base, (True, False, "silu", "gelu"))
    return "gelu" if base == "gelu" else bool(base)


@dataclass(frozen=True)
class TermSpec:
    """A function and its weights."""

    function: Function
    base: bool | str = False
    """`True` adds `silu(x) @ base_weight`, and `"gelu"` adds `gelu(x) @ base_weight`."""
    normalized: bool = True
    """Read the block's input after its norm, if it has one."""
    scaler: bool = False
    """A trained factor on each edge's curve. It does not multiply the base term."""
    weight_from: tuple[int, int] | None = None
    """`(branch, term)` of the earlier term, at the same depth, that owns `weight`."""
    init: str = "default"
    gain: float = 1.0
    """A factor on the weights that `init` draws."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "base", parse_base(self.base))

    @property
    def base_name(self) -> str:
        """The name of the function that the base term has, or would have."""
        return "gelu" if self.base == "gelu" else "base"


@dataclass(frozen=True, order=True)
class FixedSpec:
    """An edge that is `a · function(b · t + c) + d`, for a name that `functions.elementary` knows."""

    function: str
    source: int
    target: int


@dataclass(frozen=True)
class BlockSpec:
    """An optional norm, a sum of terms, then the steps on its nodes in the order of the fields below."""

    in_features: int
    nodes: int
    """The number of sums, before any are multiplied in pairs."""
    terms: tuple[TermSpec, ...]
    norm: str | None = None
    norm_from: int | None = None
    """The earlier branch whose block, at the same depth, owns the norm."""
    mask: bool = False
    """A fixed factor on each whole edge."""
    dropout: float = 0.0
    bias: bool = False
    affine: bool = False
    """A fixed scale and shift of each sum."""
    batch_norm: bool = False
    activation: str | None = None
    products: int = 0
    """The last `2 · products` nodes are multiplied in adjacent pairs."""
    output_affine: bool = False
    """A fixed scale and shift of each output."""
    input_affine: bool = False
    """A fixed scale and shift of each input, before the norm and the terms."""
    fixed: tuple[FixedSpec, ...] = ()
    """Edges that are an elementary function. The mask removes the terms' curves from these edges."""

    def __post_init__(self) -> None:
        whole_number("in_features", self.in_features, 1)
        whole_number("out_features", self.nodes, 1)
        whole_number("the number of product nodes", self.products, 0, self.nodes // 2)
        whole_number("the number of terms", len(self.terms), 1, MAX_BRANCHES)
        one_of("norm", self.norm, (None, "layer"))
        one_of("activation", self.activation, (None, "silu", "spline"))
        if not 0 <= self.dropout < 1:
            raise ValueError(f"expected dropout to be at least 0 and below 1, got {self.dropout!r}")
        for term in self.terms:
            if isinstance(term.function, GridBasis):
                term.function.check_width(self.in_features)
        for edge in self.fixed:
            elementary(edge.function)
            whole_number("a fixed edge's source", edge.source, 0, self.in_features - 1)
            whole_number("a fixed edge's target", edge.target, 0, self.nodes - 1)

    @property
    def out_features(self) -> int:
        return self.nodes - self.products

    def weight_shape(self, term: TermSpec) -> tuple[int, ...]:
        function = term.function
        if isinstance(function, Basis) and not is_single_curve(function):
            return (self.in_features, function.coefficients, self.nodes)
        return (self.in_features, self.nodes)


@dataclass(frozen=True)
class StageSpec:
    """Parallel branches, each a sequence of blocks, and the combiner where they meet."""

    branches: tuple[tuple[BlockSpec, ...], ...]
    combine: str | None = None
    """`None` exactly when there is one branch."""
    bias: bool = False
    """Added after the combiner."""
    mixed: int | None = None
    """The width that `concat_linear` maps to, where it is not the branches' own."""
    output_affine: bool = False
    """A fixed scale and shift of each output, after the bias."""

    def __post_init__(self) -> None:
        whole_number("the number of functions (branches)", len(self.branches), 1, MAX_BRANCHES)
        one_of("combine", self.combine, COMBINERS if len(self.branches) > 1 else (None,))
        if self.mixed is not None:
            one_of("combine, with a mixed width,", self.combine, [k for k, v in COMBINERS.items() if v.mixes])
            whole_number("the mixed width", self.mixed, 1)
        for branch in self.branches:
            _check_chain(branch)
        ends = {(branch[0].in_features, branch[-1].out_features) for branch in self.branches}
        if len(ends) > 1:
            raise ValueError(
                f"expected all branches to have the same input and output widths, got {sorted(ends)}"
            )

    @property
    def in_features(self) -> int:
        return self.branches[0][0].in_features

    @property
    def out_features(self) -> int:
        kind = combiner(self.combine)
        side_by_side = len(self.branches) if kind.concatenates and not kind.mixes else 1
        return self.mixed or self.branches[0][-1].out_features * side_by_side


@dataclass(frozen=True)
class NetworkSpec:
    """A sequence of stages."""

    stages: tuple[StageSpec, ...]
    kind: str = "Network"
    """The name of the class that holds them."""

    def __post_init__(self) -> None:
        _check_chain(self.stages)


def _check_chain(parts: tuple[BlockSpec, ...] | tuple[StageSpec, ...]) -> None:
    whole_number("the number of layers", len(parts), 1)
    for k in range(1, len(parts)):
        if parts[k].in_features != parts[k - 1].out_features:
            raise ValueError(
                f"expected layer {k} to take {parts[k - 1].out_features} inputs, got {parts[k].in_features}"
            )


def to_json(spec: Any) -> Any:
    """A spec, or any part of one, as dicts and lists."""
    if isinstance(spec, Function):
        return spec.to_json()
    if dataclasses.is_dataclass(spec):
        return {field.name: to_json(getattr(spec, field.name)) for field in dataclasses.fields(spec)}
    return [to_json(part) for part in spec] if isinstance(spec, tuple) else spec


def from_json(stored: dict[str, Any], functions: Iterable[Function | type[Function]] = ()) -> NetworkSpec:
    """The inverse of `to_json` for a network. `functions` are the user's own."""
    own = tuple(functions)

    def build(kind: Any, fields: dict[str, Any], **parsed: Any) -> Any:
        return kind(**(fields | parsed))

    def term(fields: dict[str, Any]) -> TermSpec:
        function, owner = function_from_json(fields["function"], own), fields.get("weight_from")
        return build(TermSpec, fields, function=function, weight_from=owner and tuple(owner))

    def block(fields: dict[str, Any]) -> BlockSpec:
        fixed = tuple(build(FixedSpec, edge) for edge in fields.get("fixed", ()))
        return build(BlockSpec, fields, terms=tuple(map(term, fields["terms"])), fixed=fixed)

    def stage(fields: dict[str, Any]) -> StageSpec:
        return build(
            StageSpec, fields, branches=tuple(tuple(map(block, each)) for each in fields["branches"])
        )

    return build(NetworkSpec, stored, stages=tuple(map(stage, stored["stages"])))
