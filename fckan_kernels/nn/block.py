"""One layer of one branch."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from .init import block_bias
from .nodes import Affine, LayerNorm, Products, SplineActivation
from .parameters import parameter
from .spec import BlockSpec
from .term import Term


class Block(nn.Module):
    """An optional norm, a sum of `terms`, a bias, then the `steps` on its nodes.

    `peers` are the blocks of the earlier branches at the same depth, which may lend a norm or a weight.
    """

    mask: Tensor | None
    bias: nn.Parameter | None
    _modules: dict[str, Any]

    def __init__(self, spec: BlockSpec, peers: Sequence["Block"] = (), **factory: Any) -> None:
        super().__init__()
        self._spec = spec
        self.in_features, self.out_features = spec.in_features, spec.out_features
        self._norm_owner = () if spec.norm_from is None else (peers[spec.norm_from],)
        self.norm = LayerNorm(spec.in_features, **factory) if spec.norm and not self._norm_owner else None
        self.terms: Any = nn.ModuleList()
        for term in spec.terms:
            owner = (
                None
                if term.weight_from is None
                else [*peers, self][term.weight_from[0]].terms[term.weight_from[1]]
            )
            self.terms.append(Term(term, spec, owner, **factory))
        self.register_buffer(
            "mask", torch.ones(spec.in_features, spec.nodes, **factory) if spec.mask else None
        )
        self.register_parameter(
            "bias", nn.Parameter(torch.zeros(spec.nodes, **factory)) if spec.bias else None
        )
        block_bias(self)
        self.steps = nn.ModuleDict()
        if spec.affine:
            self.steps["affine"] = Affine(spec.nodes, **factory)
        if spec.batch_norm:
            self.steps["batch_norm"] = nn.BatchNorm1d(spec.nodes, **factory)
        if spec.activation:
            self.steps["activation"] = (
                nn.SiLU() if spec.activation == "silu" else SplineActivation(spec.nodes, **factory)
            )
        if spec.products:
            self.steps["products"] = Products(spec.products)
        if spec.output_affine:
            self.steps["output_affine"] = Affine(spec.out_features, **factory)

    @property
    def spec(self) -> BlockSpec:
        """The block as it now is: analysis may have replaced its terms."""
        return dataclasses.replace(self._spec, terms=tuple(term.spec for term in self.terms))

    def reset_parameters(self) -> None:
        block_bias(self)
        if self.mask is not None:
            self.mask.fill_(1)

    def normalize(self, x: Tensor) -> Tensor:
        """`x` after the norm, owned or borrowed, or `x` itself if there is none."""
        norm = (self._norm_owner[0] if self._norm_owner else self)._modules.get("norm")
        return x if norm is None else norm(x)

    def _edge_factor(self, x: Tensor) -> Tensor | None:
        spec = self._spec
        if not (self.training and spec.dropout):
            return self.mask if spec.mask else None
        edges = self.mask if self.mask is not None else x.new_ones(spec.in_features, spec.nodes)
        return nn.functional.dropout(edges, spec.dropout)

    def forward(self, x: Tensor, dtype: torch.dtype, normalized: Tensor | None = None) -> Tensor:
        """`[rows, in]` to `[rows, out]` in `dtype`. `normalized` is `normalize(x)`, if the caller has it."""
        if normalized is None:
            normalized = self.normalize(x)
        edge_factor = self._edge_factor(x)
        first, *others = self._modules["terms"]
        y = first(normalized if first.spec.normalized else x, edge_factor, parameter(self, "bias"), dtype)
        for term in others:
            y = y + term(normalized if term.spec.normalized else x, edge_factor, None, dtype)
        for step in self._modules["steps"].values():
            y = step(y)
        return y

    def extra_repr(self) -> str:
        return f"{self.in_features}, {self.out_features}, bias={self.bias is not None}"
