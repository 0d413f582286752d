"""The combiner's front end. A derivative of order n is taken along n directions, and is linear in each."""

from collections.abc import Iterator, Sequence
from itertools import chain
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .arithmetic import added, bias_gradient, bias_tangent
from .backend import choice
from .dispatch import BackwardOperator, Operator
from .rules import Gradients, Settings, Tensors


def _in_sets(flat: Sequence[Any], order: int) -> list[Any]:
    """Split `flat` into `order + 1` equal lists: the branches' entries, then each direction's."""
    count = len(flat) // (order + 1)
    return [flat[start : start + count] for start in range(0, len(flat), count)]


class _Call(NamedTuple):
    branches: Tensors
    directions: Sequence[Tensors]
    coefficients: Tensor | None
    name: str

    @staticmethod
    def of(tensors: Tensors, name: str, order: int) -> "_Call":
        """The call whose `tensors` are `*branches, *directions, coefficients`."""
        branches, *directions = _in_sets(tensors[:-1], order)
        return _Call(branches, directions, tensors[-1], name)

    def tensors(self) -> Tensors:
        return (*self.branches, *chain(*self.directions), self.coefficients)

    def without(self, k: int) -> "_Call":
        return self._replace(directions=(*self.directions[:k], *self.directions[k + 1 :]))

    def changes(self, moved: Sequence[Tensors], coefficients: Tensor | None) -> Iterator["_Call"]:
        """The calls whose results add up to this call's tangent.

        `moved` has the tangents of the branches, then of each direction. `coefficients` is a tangent too.
        """
        for k, tangents in enumerate(moved):
            if any(each is not None for each in tangents):
                pairs = zip(tangents, self.branches, strict=True)
                direction = [torch.zeros_like(branch) if each is None else each for each, branch in pairs]
                rest = self.without(k - 1) if k else self
                yield self._replace(directions=(*rest.directions, direction))
        if coefficients is not None:
            yield self._replace(coefficients=coefficients)

    def evaluate(self, forced: str | None) -> Tensor:
        if not self.directions:
            return _forward((*self.tensors(), None), (self.name,), forced)
        return _derivative(self.tensors(), (self.name, len(self.directions)), forced)

    def backward(self, grad: Tensor, need_weights: bool, forced: str | None) -> Gradients:
        return _backward((grad, *self.tensors()), (self.name, len(self.directions), need_weights), forced)

    def push_forward(self, tangents: Tensors, forced: str | None) -> Tensor | None:
        changes = self.changes(_in_sets(tangents[:-1], len(self.directions)), tangents[-1])
        return added(change.evaluate(forced) for change in changes)

    def pull_back(self, grad: Tensor, needed: Sequence[bool], forced: str | None) -> Gradients:
        """A gradient for each of `tensors()`.

        A direction's gradient equals the branches' gradient in the call without that direction.
        """
        for_branches, *for_directions = _in_sets(needed[:-1], len(self.directions))
        nothing = (None,) * (1 + len(self.branches))
        own = self.backward(grad, needed[-1], forced) if any(for_branches) or needed[-1] else nothing
        others = [
            (self.without(k).backward(grad, False, forced) if any(wanted) else nothing)[1:]
            for k, wanted in enumerate(for_directions)
        ]
        return *own[1:], *chain(*others), own[0]


class _Forward(Operator):
    """Its tensors are `*branches, coefficients, bias`."""

    name = "combine"
    settings_schema = "str combiner"

    def run(self, backend: Any, tensors: Tensors, settings: Settings) -> Tensor:
        return backend.combine.forward(tensors[:-2], tensors[-2], tensors[-1], *settings)

    def fake(self, tensors: Tensors, settings: Settings) -> Tensor:
        return tensors[0].new_empty(tensors[0].shape)

    def row_tensors(self, tensors: Tensors, settings: Settings) -> int:
        return len(tensors) - 2

    def gradients(
        self, grads: Tensors, tensors: Tensors, settings: Settings, needed: Sequence[bool], forced: str | None
    ) -> Gradients:
        found: Gradients = (None,) * (len(tensors) - 1)
        if any(needed[:-1]):
            found = _backward((grads[0], *tensors[:-1]), (settings[0], 0, needed[-2]), forced)
        return *found[1:], found[0], bias_gradient(grads[0], tensors[-1], needed[-1])

    def tangent(self, tangents: Tensors, tensors: Tensors, settings: Settings, forced: str | None) -> Any:
        found = _Call.of(tensors[:-1], settings[0], 0).push_forward(tangents[:-1], forced)
        return bias_tangent(found, tangents[-1], tensors[0], tensors[0].dtype)


class _Derivative(_Forward):
    """Its tensors are `*branches, *directions, coefficients`."""

    name = "combine_derivative"
    settings_schema = "str combiner, int derivative"

    def run(self, backend: Any, tensors: Tensors, settings: Settings) -> Tensor:
        branches, *directions = _in_sets(tensors[:-1], settings[1])
        return backend.combine.forward(branches, tensors[-1], None, settings[0], directions)

    def row_tensors(self, tensors: Tensors, settings: Settings) -> int:
        return len(tensors) - 1

    def derivative(self, settings: Settings) -> int:
        return settings[1]

    def gradients(
        self, grads: Tensors, tensors: Tensors, settings: Settings, needed: Sequence[bool], forced: str | None
    ) -> Gradients:
        return _Call.of(tensors, *settings).pull_back(grads[0], needed, forced)

    def tangent(self, tangents: Tensors, tensors: Tensors, settings: Settings, forced: str | None) -> Any:
        return _Call.of(tensors, *settings).push_forward(tangents, forced)


class _Backward(BackwardOperator):
    """Its tensors are `grad, *branches, *directions, coefficients`."""

    name = "combine_backward"
    settings_schema = "str combiner, int derivative, bool need_weights"

    def run(self, backend: Any, tensors: Tensors, settings: Settings) -> Gradients:
        name, order, need_weights = settings
        branches, *directions = _in_sets(tensors[1:-1], order)
        derived = (directions,) if order else ()
        return tuple(
            backend.combine.backward(tensors[0], branches, tensors[-1], name, need_weights, *derived)
        )

    def sources(self, tensors: Tensors, settings: Settings) -> Tensors:
        return tensors[-1] if settings[2] else None, *_in_sets(tensors[1:-1], settings[1])[0]

    def row_tensors(self, tensors: Tensors, settings: Settings) -> int:
        return len(tensors) - 1

    def sums_rows(self, settings: Settings) -> bool:
        return settings[2]

    def derivative(self, settings: Settings) -> int:
        return settings[1]

    def gradients(
        self, grads: Tensors, tensors: Tensors, settings: Settings, needed: Sequence[bool], forced: str | None
    ) -> Gradients:
        # The dot product of this pass's results with `grads` equals that of `grad` with a sum of forward
        # passes, which `changes` lists. So those passes are differentiated instead.
        grad, call, parts = tensors[0], _Call.of(tensors[1:], *settings[:2]), []
        for change in call.changes([grads[1:]], grads[0]):
            new = (False,) * (len(change.tensors()) - len(call.tensors()))  # flags for an added direction
            found = change.pull_back(grad, (*needed[1:-1], *new, needed[-1] and bool(new)), forced)
            y = change.evaluate(forced) if needed[0] else None
            parts.append((y, *found[: len(tensors) - 2], found[-1]))
        return tuple(map(added, zip(*parts, strict=True)))

    def tangent(self, tangents: Tensors, tensors: Tensors, settings: Settings, forced: str | None) -> Any:
        (order, need_weights), call = settings[1:], _Call.of(tensors[1:], *settings[:2])
        parts = [] if tangents[0] is None else [call.backward(tangents[0], need_weights, forced)]
        for change in call.changes(_in_sets(tangents[1:-1], order), None):
            parts.append(change.backward(tensors[0], need_weights, forced))
        if tangents[-1] is not None:
            parts.append(call._replace(coefficients=tangents[-1]).backward(tensors[0], False, forced))
        return tuple(map(added, zip(*parts, strict=True)))


_forward, _derivative, _backward = _Forward(), _Derivative(), _Backward()


def combine(branches: list[Tensor], coefficients: Tensor | None, bias: Tensor | None, name: str) -> Tensor:
    """The element-wise combiner `name` of `[rows, out]` branches, plus `bias`.

    If the branches are `[groups, rows, out]`, every tensor has that leading axis.
    """
    return _forward((*branches, coefficients, bias), (name,), choice.forced)
