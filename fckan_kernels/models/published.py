"""One layer of each published model, as a spec. The presets and the converters both build on these."""

from collections.abc import Iterable, Sequence

from ..functions import Function, Linear
from ..functions.combiners import COMBINERS
from ..nn.spec import BlockSpec, NetworkSpec, StageSpec, TermSpec, one_of

# The weight that each function uses. FC-KAN has two weights in each layer, whichever functions it is given.
FC_KAN_WEIGHTS = {"bs": "spline_weight", "rbf": "spline_weight", "dog": "base_weight", "base": "base_weight"}


def chain(blocks: Iterable[BlockSpec]) -> NetworkSpec:
    """A network of one branch."""
    return NetworkSpec((StageSpec((tuple(blocks),)),), "KAN")


def fc_kan_layer(inputs: int, outputs: int, functions: Sequence[Function]) -> list[BlockSpec]:
    """One block for each branch."""
    blocks, owners = [], dict[tuple[str, int], int]()
    for branch, function in enumerate(functions):
        owner = branch
        if function.built_in and function.name in FC_KAN_WEIGHTS:
            weight = FC_KAN_WEIGHTS[function.name], getattr(function, "coefficients", 1)
            owner = owners.setdefault(weight, branch)
        term = TermSpec(function, weight_from=None if owner == branch else (owner, 0), init="linear")
        blocks.append(BlockSpec(inputs, outputs, (term,), norm="layer", norm_from=0 if branch else None))
    return blocks


def fc_kan(layers: Sequence[Sequence[BlockSpec]], combine: str) -> NetworkSpec:
    one_of("combine", combine, COMBINERS)
    branches = tuple(zip(*layers, strict=True))
    if len(branches) == 1:
        return NetworkSpec((StageSpec(branches),), "FCKAN")
    return NetworkSpec((StageSpec(branches, combine, bias=combine == "learned"),), "FCKAN")


def bsrbf_kan(inputs: int, outputs: int, spline: Function, radial: Function) -> BlockSpec:
    terms = TermSpec(spline, base=True, init="linear"), TermSpec(radial, weight_from=(0, 0), init="linear")
    return BlockSpec(inputs, outputs, terms, norm="layer")


def fast_kan(
    inputs: int, outputs: int, radial: Function, base: Function | None, norm: str | None
) -> BlockSpec:
    terms = [TermSpec(radial, init="fast_kan")]
    if base is not None:
        terms.append(TermSpec(base, normalized=False, init="linear"))
    return BlockSpec(inputs, outputs, tuple(terms), norm=norm, bias=base is not None)


def faster_kan(inputs: int, outputs: int, radial: Function) -> BlockSpec:
    return BlockSpec(inputs, outputs, (TermSpec(radial, init="xavier"),), norm="layer")


def efficient_kan(inputs: int, outputs: int, spline: Function, scaler: bool) -> BlockSpec:
    return BlockSpec(inputs, outputs, (TermSpec(spline, base=True, scaler=scaler, init="efficient_kan"),))


def mlp(inputs: int, outputs: int, activation: str | None = "silu", bias: bool = False) -> BlockSpec:
    terms = (TermSpec(Linear(), init="linear"),)
    return BlockSpec(inputs, outputs, terms, norm="layer", bias=bias, activation=activation)


def wav_kan(inputs: int, outputs: int, wavelet: Function) -> BlockSpec:
    term = TermSpec(wavelet, init="hamming" if wavelet.name == "shannon" else "linear")
    return BlockSpec(inputs, outputs, (term,), batch_norm=True)


def pykan(inputs: int, sums: int, products: int, spline: Function, affine: bool = True) -> BlockSpec:
    return BlockSpec(
        inputs,
        sums + 2 * products,
        (TermSpec(spline, base=True, scaler=True, init="pykan"),),
        mask=True,
        affine=affine,
        products=products,
        output_affine=affine,
    )


def cheby_kan(inputs: int, outputs: int, polynomial: Function) -> BlockSpec:
    return BlockSpec(inputs, outputs, (TermSpec(polynomial, init="cheby_kan"),))
