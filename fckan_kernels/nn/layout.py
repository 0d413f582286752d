"""From the arguments of the public constructors to a spec."""

from collections.abc import Sequence
from typing import Any

from ..functions import GELU, Function, GridBasis, SiLU, resolve
from ..functions.combiners import COMBINERS
from ..limits import MAX_BRANCHES, whole_number
from .init import term_settings
from .spec import BlockSpec, NetworkSpec, StageSpec, TermSpec, one_of

Width = int | Sequence[int]

MIN_NORM_FEATURES = 3


def parse_widths(widths: Sequence[Width]) -> list[tuple[int, int]]:
    """Each width as `(sum nodes, product nodes)`."""
    if not hasattr(widths, "__len__") or len(widths) < 2:
        raise ValueError(
            f"expected at least an input and an output width, such as [784, 64, 10], got {widths!r}"
        )
    parsed = []
    for width in widths:
        if not isinstance(width, Sequence):
            parsed.append((whole_number("a width", width, 1), 0))
            continue
        if len(width) != 2:
            raise ValueError(f"expected a width to be a number or (sums, products), got {width!r}")
        sums, products = (whole_number("a number of nodes", count, 0) for count in width)
        whole_number("a width", sums + products, 1)
        parsed.append((sums, products))
    if parsed[0][1]:
        raise ValueError(f"expected the input width to have no product nodes, got {widths[0]!r}")
    return parsed


def parse_functions(functions: str | Function | Sequence[str | Function], **grid: Any) -> list[Function]:
    """The functions as objects, with the layer's grid settings filled in."""
    GridBasis(**grid)  # a bad setting is refused even if no function reads it
    listed = functions if isinstance(functions, Sequence) and not isinstance(functions, str) else [functions]
    whole_number("the number of functions (branches)", len(listed), 1, MAX_BRANCHES)
    return [each.inherit(**grid) if isinstance(each, GridBasis) else each for each in map(resolve, listed)]


def at_depth(function: Function, depth: int) -> Function:
    """`function` for the layer at `depth`. Lists of sizes and ranges apply to the first layer only."""
    return function.for_hidden_inputs() if depth and isinstance(function, GridBasis) else function


def check_norm(norm: str | None, features: int) -> None:
    if norm == "layer" and features < MIN_NORM_FEATURES:
        raise ValueError(
            f'norm="layer" needs at least {MIN_NORM_FEATURES} features, got {features}: '
            "a LayerNorm turns one feature into a constant and two into a sign"
        )


def network_spec(
    kind: str,
    widths: Sequence[Width],
    functions: Sequence[Function],
    *,
    bases: Sequence[bool | str],
    bias: bool,
    combine: str = "learned",
    combine_at: str = "output",
    norm: str | None = None,
    dropout: float = 0.0,
) -> NetworkSpec:
    """One branch for each function; `bases[k]` is branch `k`'s `TermSpec.base`."""
    one_of("combine", combine, COMBINERS)
    one_of("combine_at", combine_at, ("output", "every_layer"))
    (in_features, _), *layers = parse_widths(widths)
    combined = len(functions) > 1
    depths = list(range(len(layers)))
    groups = [[depth] for depth in depths] if combined and combine_at == "every_layer" else [depths]

    def branch(
        function: Function, base: bool | str, group: list[int], features: int
    ) -> tuple[BlockSpec, ...]:
        blocks = []
        for depth in group:
            sums, products = layers[depth]
            meets = combined and depth == group[-1]
            check_norm(norm, features)
            term = TermSpec(
                at_depth(function, depth),
                base=type(function) is not (GELU if base == "gelu" else SiLU) and base,
                **term_settings(combine if meets else None, len(functions), products),
            )
            blocks.append(
                BlockSpec(
                    features,
                    sums + 2 * products,
                    (term,),
                    norm=norm,
                    dropout=float(dropout),
                    bias=bool(bias) and not meets,
                    products=products,
                )
            )
            features = sums + products
        return tuple(blocks)

    stages = []
    for group in groups:
        branches = tuple(
            branch(each, base, group, in_features) for each, base in zip(functions, bases, strict=True)
        )
        stages.append(StageSpec(branches, combine if combined else None, bool(bias) and combined))
        in_features = stages[-1].out_features
    return NetworkSpec(tuple(stages), kind)
