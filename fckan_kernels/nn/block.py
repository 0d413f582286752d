"""One layer of one branch."""

import dataclasses
from collections.abc import Iterable, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from ..plan import Lowerable, Lowering, lower_child, run
from .fixed_edges import FixedEdges, frame_of
from .init import block_bias
from .nodes import Affine, BatchNorm, InputAffine, LayerNorm, Products, SplineActivation, lower_node_module
from .spec import BlockSpec, FixedSpec
from .state.parameters import buffer, stored_parameter
from .term import Term


def _edge_factor(block: "Block") -> list[Tensor | None]:
    return [block.edge_factor()]


class Block(Lowerable):
    """An optional input affine and norm, a sum of `terms` and `fixed` edges, a bias, then the `steps`.

    `peers` are the blocks of the earlier branches at the same depth, which may lend a norm or a weight.
    `mask` (`[in, nodes]`), `input_affine` and `fixed` are `None` until something needs them.
    """

    mask: Tensor | None
    input_affine: InputAffine | None
    fixed: FixedEdges | None
    bias: nn.Parameter | None
    _modules: dict[str, Any]

    def __init__(self, spec: BlockSpec, peers: Sequence["Block"] = (), **factory: Any) -> None:
        super().__init__()
        self._spec = spec
        self.in_features, self.out_features = spec.in_features, spec.out_features
        # In a tuple, so that the owner is not registered, and its norm saved, a second time.
        self._norm_owner: tuple[Block, ...] = () if spec.norm_from is None else (peers[spec.norm_from],)
        self.input_affine = self.fixed = None
        self.norm = LayerNorm(spec.in_features, **factory) if spec.norm and not self._norm_owner else None
        self.terms: Any = nn.ModuleList()
        for term in spec.terms:
            self.terms.append(Term(term, spec, self._lender(term.weight_from, peers), **factory))
        self.register_buffer("mask", None)
        self.register_parameter(
            "bias", nn.Parameter(torch.zeros(spec.nodes, **factory)) if spec.bias else None
        )
        block_bias(self)
        self.steps = nn.ModuleDict()
        if spec.affine:
            self.steps["affine"] = Affine(spec.nodes, **factory)
        if spec.batch_norm:
            self.steps["batch_norm"] = BatchNorm(spec.nodes, **factory)
        if spec.activation:
            self.steps["activation"] = (
                nn.SiLU() if spec.activation == "silu" else SplineActivation(spec.nodes, **factory)
            )
        if spec.products:
            self.steps["products"] = Products(spec.products)
        if spec.output_affine:
            self.steps["output_affine"] = Affine(spec.out_features, **factory)
        self.adopt(spec)

    def _lender(self, place: tuple[int, int] | None, peers: Sequence["Block"]) -> Term | None:
        return None if place is None else [*peers, self][place[0]].terms[place[1]]

    def __setstate__(self, state: dict[str, Any]) -> None:
        absent = {name: None for name in ("input_affine", "fixed") if name not in state["_modules"]}
        super().__setstate__(absent | state)  # 0.1.0 had neither
        for module in vars(state["_modules"]["steps"]).get("_modules", {}).values():
            if type(module) is nn.BatchNorm1d:  # as it was up to 0.2.0
                module.__class__ = BatchNorm

    def __setattr__(self, name: str, value: Any) -> None:
        super().__setattr__(name, self._as_mask(value) if name == "mask" and value is not None else value)

    def _as_mask(self, value: Any) -> Tensor:
        mask, shape = value, [self.in_features, self._spec.nodes]
        if not (isinstance(mask, Tensor) and mask.is_floating_point()):
            mask = torch.as_tensor(value, **self.factory)
        if list(mask.shape) != shape:
            raise ValueError(f"expected a mask of shape {shape} (inputs, nodes), got {list(mask.shape)}")
        # A mask that replaces another may come from `load_state_dict`, which has yet to assign the weights.
        return mask.to(**self.factory) if self.mask is None and not isinstance(mask, nn.Parameter) else mask

    @property
    def factory(self) -> dict[str, Any]:
        """The `device` and `dtype` of the weights."""
        weight = stored_parameter(self.terms[0].owner, "weight")
        return {"device": weight.device, "dtype": weight.dtype}

    @property
    def spec(self) -> BlockSpec:
        """The block as it now is, with what analysis and edits have changed."""
        return dataclasses.replace(
            self._spec,
            terms=tuple(term.spec for term in self.terms),
            mask=self.mask is not None,
            input_affine=self.input_affine is not None,
            fixed=() if self.fixed is None else self.fixed.specs,
        )

    def live_edges(self) -> Tensor:
        """`[in, nodes]`, boolean: the edges that have not been removed."""
        everywhere = torch.ones(self.in_features, self._spec.nodes, device=self.factory["device"])
        live = (everywhere if self.mask is None else self.mask) != 0
        if self.fixed is not None:
            live[self.fixed.ends.unbind(1)] = True
        return live

    def adopt(self, spec: BlockSpec) -> None:
        """Have the mask, input affine and fixed edges of `spec`. Those that stay keep their values."""
        if spec.mask != (self.mask is not None):
            self.mask = torch.ones(self.in_features, spec.nodes, **self.factory) if spec.mask else None
        if spec.input_affine != (self.input_affine is not None):
            self.input_affine = InputAffine(self.in_features, **self.factory) if spec.input_affine else None
        self._set_fixed(spec.fixed)

    @torch.no_grad()
    def _set_fixed(self, specs: Sequence[FixedSpec]) -> None:
        old = self.fixed
        if tuple(specs) == (() if old is None else old.specs):
            return
        new = FixedEdges(specs, self._spec.nodes, **self.factory).train(self.training) if specs else None
        for e, spec in enumerate(specs):
            if old is not None and new is not None and spec in old.specs:
                before = old.specs.index(spec)
                new.numbers[e], new.frame[e] = old.numbers[before], old.frame[before]
        if new is not None:
            new.record()
        self.fixed = new

    @torch.inference_mode(False)
    @torch.no_grad()
    def remove_edges(self, edges: Iterable[tuple[int, int]]) -> None:
        """Mask the curves from each `source` to its `target`, and drop the fixed edges among them."""
        gone = set(edges)
        mask = torch.ones(self.in_features, self._spec.nodes) if self.mask is None else self.mask.clone()
        mask[[source for source, _ in gone], [target for _, target in gone]] = 0
        if self.mask is None:
            self.mask = mask
        else:
            self.mask.copy_(mask)
        if self.fixed is not None:
            self._set_fixed([spec for spec in self.fixed.specs if (spec.source, spec.target) not in gone])

    @torch.inference_mode(False)
    @torch.no_grad()
    def fix_edge(
        self,
        edge: FixedSpec,
        coefficients: Sequence[float] = (1.0, 1.0, 0.0, 0.0),
        sample: Tensor | None = None,
    ) -> None:
        """Make an edge `a · function(b · t + c) + d` with these `coefficients`, in place of what it was.

        `sample` holds values of `t`, so that the numbers train well whatever its units.
        """
        dataclasses.replace(self._spec, fixed=(edge,))  # checks it
        self.remove_edges([(edge.source, edge.target)])
        specs = sorted([edge, *(() if self.fixed is None else self.fixed.specs)])
        self._set_fixed(specs)
        assert self.fixed is not None
        e, (a, b, c, d) = specs.index(edge), coefficients
        if sample is not None:
            self.fixed.frame[e] = self.fixed.frame.new_tensor(frame_of(sample))
            self.fixed.record()
        centre, rate = self.fixed.frame[e].tolist()
        self.fixed.numbers[e].copy_(self.fixed.numbers[e].new_tensor([a, b / rate, c + b * centre, d]))

    @torch.no_grad()
    def reset_parameters(self) -> None:
        block_bias(self)
        if self.mask is not None:
            self.mask.fill_(1)
            for spec in () if self.fixed is None else self.fixed.specs:
                self.mask[spec.source, spec.target] = 0

    def rescale(self, x: Tensor) -> Tensor:
        """`x` after the input affine, which the terms that skip the norm read."""
        affine = self._modules.get("input_affine")
        return x if affine is None else affine(x)

    def used_norm(self) -> LayerNorm | None:
        """The norm, owned or borrowed."""
        return (self._norm_owner[0] if self._norm_owner else self)._modules.get("norm")

    def normalize(self, x: Tensor) -> Tensor:
        """`x` after the input affine and the norm, which the other terms read."""
        norm = self.used_norm()
        return self.rescale(x) if norm is None else norm(self.rescale(x))

    def edge_inputs(self, x: Tensor) -> Tensor:
        """What the edges are curves of, as users and fixed edges see it: `x`, or the output of its norm."""
        return self.normalize(x) if self._spec.norm else x

    def edge_factor(self) -> Tensor | None:
        """`[in, nodes]`: the mask times a new draw of the dropout, or `None` if there is neither."""
        spec, mask = self._spec, buffer(self, "mask")
        if not (self.training and spec.dropout):
            return mask
        edges = torch.ones(spec.in_features, spec.nodes, **self.factory) if mask is None else mask
        return nn.functional.dropout(edges, spec.dropout)

    def _lower_norm(self, steps: Lowering, x: int) -> int:
        norm = self.used_norm()
        if norm is None:
            return x
        for module, read, value in steps.norms:
            if module is norm and read == x:
                return value
        steps.norms.append((norm, x, lower_child(steps, norm, x)))
        return steps.norms[-1][2]

    def _lower_sums(self, steps: Lowering, x: int) -> int:
        spec, children = self._spec, self._modules
        rescaled = lower_child(steps, children.get("input_affine"), x)
        # The kernels expect every value to be read, so a norm that no edge reads is left out.
        is_read = children.get("fixed") is not None or any([each.normalized for each in spec.terms])  # noqa: C419
        normalized = self._lower_norm(steps, rescaled) if is_read else rescaled
        drops = spec.dropout > 0 and steps.training(self)
        factor = steps.computed(_edge_factor, self)[0] if drops else steps.stored(self, "mask")
        bias = steps.stored(self, "bias")
        parts: list[int] = []
        for term, term_spec in zip(children["terms"], spec.terms, strict=True):
            seen = normalized if term_spec.normalized else rescaled
            arguments = [factor, None if parts else bias]  # the first term adds the bias
            # The lender's call may be what brings its weight up to date, so the borrower has to wait for it.
            waits = term_spec.weight_from is not None and not steps.can_inline(term.owner, Lowerable.forward)
            parts.append((Lowering.call if waits else lower_child)(steps, term, seen, spec.nodes, arguments))
        curves = steps.add(parts)
        if children.get("fixed") is None:
            return curves
        fixed = lower_child(steps, children["fixed"], normalized if spec.norm else x, spec.nodes)
        return steps.add([curves, fixed])

    def lower(self, steps: Lowering, x: int) -> int:  # type: ignore[override]
        y = sums = self._lower_sums(steps, x)
        for module in self._modules["steps"].values():
            y = lower_node_module(steps, module, y)
        steps.marks += [(self, "input", x), (self, "sums", sums), (self, "output", y)]
        return y

    def sums(self, x: Tensor, dtype: torch.dtype) -> Tensor:
        """`[rows, nodes]`: the block's values before its `steps`."""
        steps = Lowering(self.in_features)
        self._lower_sums(steps, 0)
        return run(steps.finish(), x, steps.pieces(), dtype)

    def extra_repr(self) -> str:
        return f"{self.in_features}, {self.out_features}, bias={self.bias is not None}"


def link_shared(branches: Iterable[Sequence[Block]]) -> None:
    """Have each block borrow its norm and weights from the blocks in `branches`.

    A replica made by `nn.DataParallel` is a shallow copy, whose blocks still borrow from the original's.
    """
    by_depth: dict[int, list[Block]] = {}
    for branch in branches:
        for depth, block in enumerate(branch):
            peers = by_depth.setdefault(depth, [])
            if block._spec.norm_from is not None:
                block._norm_owner = (peers[block._spec.norm_from],)
            for term in block.terms:
                if (lender := block._lender(term.spec.weight_from, peers)) is not None:
                    term._owner = (lender,)
            peers.append(block)
