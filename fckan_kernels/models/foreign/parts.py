"""What a converter hands back for each block, and the base activations that it may have."""

import dataclasses
from dataclasses import dataclass
from typing import Any

from torch import Tensor, nn

from ...functions import GELU, Basis, Linear, SiLU
from ...nn.spec import BlockSpec, NetworkSpec, TermSpec
from .. import published

Tensors = dict[str, Tensor]
Converted = tuple[NetworkSpec, Tensors]


@dataclass(frozen=True)
class Part:
    """A block's spec, and its tensors under the names that they have inside a block."""

    spec: BlockSpec
    tensors: Tensors

    def with_base(self, base: Basis | None) -> "Part":
        """This part with `base` in place of the first term's SiLU, or with neither if `base` is `None`."""
        if type(base) is SiLU:
            return self
        first, *others = self.spec.terms
        if type(base) is GELU:
            terms = [dataclasses.replace(first, base="gelu"), *others]
            return Part(dataclasses.replace(self.spec, terms=tuple(terms)), self.tensors)
        terms, tensors = [dataclasses.replace(first, base=False), *others], dict(self.tensors)
        weight = tensors.pop("terms.0.base_weight")
        if base is not None:
            tensors[f"terms.{len(terms)}.weight"] = weight
            terms.append(TermSpec(base, init="linear"))
        return Part(dataclasses.replace(self.spec, terms=tuple(terms)), tensors)


def in_stage(branch: int, depth: int, tensors: Tensors) -> Tensors:
    return {f"branches.{branch}.{depth}.{name}": tensor for name, tensor in tensors.items()}


def chain(parts: list[Part]) -> Converted:
    """A network of one branch, and the tensors of its one stage."""
    tensors: Tensors = {}
    for depth, part in enumerate(parts):
        tensors |= in_stage(0, depth, part.tensors)
    return published.chain(part.spec for part in parts), tensors


def base_function(activation: Any, keyword: str = "base_activation") -> Basis:
    """The activation that a library's constructor was given, as one of our functions."""
    if isinstance(activation, Basis) and activation.coefficients == 1:
        return activation
    kind = type(activation) if isinstance(activation, nn.Module) else activation
    if kind in ("silu", nn.SiLU, nn.functional.silu):
        return SiLU()
    if kind in ("gelu", nn.GELU, nn.functional.gelu) and getattr(activation, "approximate", "none") == "none":
        return GELU()
    if kind in ("identity", nn.Identity):
        return Linear()
    raise ValueError(
        f"expected {keyword} to be 'silu', 'gelu', 'identity' or your own Basis of one curve, "
        f"got {activation!r}"
    )
