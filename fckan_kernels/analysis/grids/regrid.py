"""Trying other grids on one term of a model, in place, with a way back."""

import collections
import dataclasses
from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from ...nn.block import Block
from ...nn.grid import Grid
from ...nn.nodes import SplineActivation
from ...nn.state.devices import on_cpu
from ...nn.state.reparametrized import stored_parameters
from ...nn.state.resize import is_plain, retire
from ...nn.term import Term
from ..probe import Call, named_blocks
from .far_inputs import first_blocks
from .placement import Placement, Spread, current, sorted_by_channel, spread_sample
from .stored_weight import StoredWeight, current_weight, weight_like
from .transfer import transfer

# A term keeps the first WHOLE_DATA values that it reads, and one in THINNING of the rest, to bound memory.
WHOLE_DATA, THINNING = 2**23, 16


def _on_cpu(tensor: Tensor) -> Tensor:
    return on_cpu(tensor.detach(), torch.promote_types(tensor.dtype, torch.float32))


class Version(NamedTuple):
    """What differs between a term on one grid and on another."""

    grid: Grid
    weight: StoredWeight
    exact: bool = True
    note: str | None = None


def check_regriddable(model: nn.Module, call: str) -> None:
    """Refuse, by name, the grids whose weights cannot be fitted again."""
    blocks = named_blocks(model)
    terms = (term for block in blocks for term in block.terms)
    uses = collections.Counter(each for term in terms for each in stored_parameters(term.owner, "weight"))
    for block, name in blocks.items():
        if any(isinstance(step, SplineActivation) for step in block.steps.values()):
            raise ValueError(f"{call} cannot change the spline activation of {name}, whose grid is fixed")
        for term in (term for term in block.terms if term.grid is not None):
            where = f"{call} cannot refit the {term.function.name} weights of {name}"
            stored = stored_parameters(term.owner, "weight")
            if not (stored and all(map(is_plain, stored))):
                raise ValueError(f"{where}: they are sharded or computed, and not a plain parameter")
            if any(uses[each] > 1 for each in stored):
                raise ValueError(f"{where}: another basis shares them; in FCKAN each function has its own")


class Regrid:
    """One term, the data that it reads, and the `versions` of it that have been fitted so far."""

    def __init__(self, term: Term, name: str, ordered: Tensor, hidden: bool) -> None:
        assert term.grid is not None and term.weight is not None
        self.term, self.name, self.hidden = term, name, hidden
        self.original = self.installed = Version(term.grid, current_weight(term))
        self.dtype = term.weight.dtype
        self._factory: dict[str, Any] = {"device": term.weight.device, "dtype": self.dtype}
        self.versions: list[Version] = []
        self.placements: Iterator[Placement] = iter(())
        curves = term.curves()._replace(weight=torch.empty(0), base=None).to("cpu").to(torch.float64)
        self.curves = curves._replace(weight=_on_cpu(term.weight))
        with torch.device("cpu"):
            self.old = current(self.curves)
            self.spread = Spread(ordered, self.old, hidden)

    def advance(self) -> bool:
        """Fit and install the next of `placements`, if there is one."""
        with torch.device("cpu"):
            new = next(self.placements, None)
            if new is not None:
                self.versions.append(self._fitted(new))
                self.install(self.versions[-1])
        return new is not None

    def _fitted(self, new: Placement) -> Version:
        old_grid, grid = self.original.grid, Grid(new.function, len(new.points), **self._factory)
        grid.place(new.points)
        if new.function.learn_grid:
            # A learned grid shifts and stretches in units of its bounds. Bounds that reach an outlier would
            # make those steps far too large for the rest of the data, so they stop at the fences.
            near = new.bounds.clamp(*self.spread.fences.T[..., None])
            grid.bounds.copy_(torch.where(near.diff() >= self.spread.fences.diff() / 2, near, new.bounds))
            grid.record()
        grid.training = old_grid.training
        for parameter, before in zip(grid.parameters(), old_grid.parameters(), strict=True):
            parameter.requires_grad_(before.requires_grad)
        rounded = new._replace(points=on_cpu(grid.points))
        weight = transfer(self.curves, rounded, self.spread.ordered, self.dtype).to(self.dtype)
        stored = weight_like(self.original.weight, weight.to(self._factory["device"]), self.name)
        return Version(grid, stored, new.exact_on is not None, new.note)

    def install(self, version: Version) -> None:
        term, function = self.term, version.grid.function
        term.spec = dataclasses.replace(term.spec, function=function)
        term.function, term.grid = function, version.grid
        version.weight.install()
        self.installed = version

    def retire_original(self) -> None:
        for parameter in (*self.original.weight.parameters, *self.original.grid.parameters()):
            retire(parameter)


def regrids(model: nn.Module, calls: list[Call]) -> list[Regrid]:
    """Every term with a grid that `calls` ran."""
    parts: dict[tuple[Block, Term], list[Tensor]] = collections.defaultdict(list)
    for taps, block, x in ((call.taps, *pair) for call in calls for pair in call.inputs()):
        for term in (term for term in block.terms if term.grid is not None):
            seen = block.normalize(x) if term.spec.normalized else block.rescale(x)
            ordered, kept = sorted_by_channel(_on_cpu(seen).T, taps), parts[block, term]
            if sum(map(Tensor.numel, kept)) > WHOLE_DATA:
                ordered = spread_sample(ordered, 2 + len(x) // THINNING).to(ordered.dtype)
            kept.append(ordered)
    first, names = first_blocks(model), named_blocks(model)
    return [
        Regrid(
            term,
            names[block],
            sorted_by_channel(torch.cat(kept, 1)) if kept[1:] else kept[0],
            block not in first,
        )
        for (block, term), kept in parts.items()
    ]
