"""A whole plan under `torch.func`, forward-mode AD and `create_graph`, still as one operator.

The operator gives the gradients of `Φ = grad · Dⁿy[directions]`, the n-th derivative of the plan's output
along n directions of its input. At n = 0, the gradient for `grad` is the forward pass, and that for `x` is
the backward pass. Φ's own derivative along `x` is the Φ of order n + 1, and Φ is linear in `grad` and each
direction, so both the gradients and the tangents of the operator are sums of its own results. Only a
derivative along a direction in the weights has to run the steps one by one.
"""

from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

from ..backends import reference
from ..backends.reference import plan as reference_plan
from ..backends.reference.common import gradients as pulled_back
from ..backends.steps import Plan, decode
from .activation import add_curves
from .arithmetic import added
from .combine import combine
from .contraction import contract, flops
from .dispatch import MAX_DERIVATIVE, BackwardOperator
from .edge_sum import edge_sum
from .norm import batch_norm, layer_norm
from .rules import Dims, Gradients, Settings, Tensors, for_each, with_batch

OPERATORS = reference_plan.Operators(contract, edge_sum, combine, add_curves, layer_norm, batch_norm)
_X, _GRAD = 0, 1


def encode_needs(needed: Sequence[bool]) -> str:
    """Which gradients are wanted, as a registered operator's argument."""
    return "".join(["y" if need else "n" for need in needed])


def decode_needs(needs: str) -> list[bool]:
    return [need == "y" for need in needs]


def _as_rows(tensor: Tensor | None, groups: int) -> Tensor | None:
    return None if tensor is None else tensor.expand(groups, *tensor.shape[-2:]).flatten(0, 1)


class _Derivative(BackwardOperator):
    """Its tensors are `x, grad, *directions, *weights`, and `needs` has a `y` for each wanted gradient.

    `grad` may be `None` if only the gradient for `grad` is wanted. If any tensor has a leading group axis,
    all results do.
    """

    name = "plan_derivative"
    settings_schema = "str plan, int derivative, ScalarType dtype, str needs"

    def run(self, backend: Any, tensors: Tensors, settings: Settings) -> Gradients:
        token, order, dtype, needs = settings
        call = decode(token), tensors, order, dtype, decode_needs(needs)
        if backend is reference:
            return reference_plan.derivative(*call, OPERATORS)
        return backend.plan.derivative(*call)

    def _is_served(self, backend: Any, tensors: Tensors, settings: Settings) -> bool:
        return settings[1] <= MAX_DERIVATIVE

    def sources(self, tensors: Tensors, settings: Settings) -> Tensors:
        plan, (x, _, *others) = decode(settings[0]), tensors
        groups = plan.groups(tensors)
        lead, rows = () if groups is None else (groups,), x.shape[-2]
        shapes = [(rows, plan.in_features)] * (2 + settings[1]) + list(plan.shapes)
        shapes[_GRAD], dtypes = (rows, plan.out_features), [x.dtype, settings[2], *(t.dtype for t in others)]
        return [
            x.new_empty((*lead, *shape), dtype=dtype) if need == "y" else None
            for need, shape, dtype in zip(settings[3], shapes, dtypes, strict=True)
        ]

    def flops(self, tensors: Tensors, settings: Settings) -> int:
        plan, order, needs = decode(settings[0]), settings[1], settings[3]
        # How many of a step's first tensors take part in a matrix product.
        products = {"contraction": 2, "edge_sum": 1, "linear": 1}
        weights = [w for s in plan.steps for w in s.pick(tensors[2 + order :])[: products.get(s.kind, 0)]]
        passes = 1 + (tensors[_GRAD] is not None) + ("y" in needs[2 + order :])
        return flops(tensors[_X], *weights) * passes * 2**order

    def row_tensors(self, tensors: Tensors, settings: Settings) -> int:
        return 2 + settings[1]

    def has_gradients(self, tensors: Tensors, settings: Settings) -> bool:
        return not any([tensors[2 + settings[1] + k].requires_grad for k in decode(settings[0]).constants])  # noqa: C419

    def has_tangent(self, tangents: Tensors, settings: Settings) -> bool:
        return all([each is None for each in tangents[2 + settings[1] :]])  # noqa: C419

    def _terms(
        self, moves: Tensors, tensors: Tensors, settings: Settings, needed: Sequence[bool]
    ) -> Iterator[tuple[list[Any], Settings]]:
        """The calls whose Φs add up to this one's derivative along `moves`. A new direction comes last."""
        token, order, dtype, _ = settings
        first = 2 + order
        for k, move in enumerate(moves[:first]):
            if move is None:
                continue
            operands, wanted = list(tensors), list(needed)
            if k == _X:
                operands.insert(first, move)
                wanted.insert(first, False)
            else:
                operands[k], wanted[k] = move, False
            if any(wanted):
                yield operands, (token, order + (k == _X), dtype, encode_needs(wanted))

    @staticmethod
    def _added(parts: list[Gradients], tensors: Tensors, settings: Settings) -> Gradients:
        first, weights = 2 + settings[1], len(tensors) - 2 - settings[1]
        rows = [(*part[:first], *part[len(part) - weights :]) for part in parts] or [(None,) * len(tensors)]
        return tuple(rows[0] if len(rows) == 1 else map(added, zip(*rows, strict=True)))

    def tangent(self, tangents: Tensors, tensors: Tensors, settings: Settings, forced: str | None) -> Any:
        terms = self._terms(tangents, tensors, settings, decode_needs(settings[3]))
        return self._added([self(*term, forced) for term in terms], tensors, settings)

    def gradients(
        self, grads: Tensors, tensors: Tensors, settings: Settings, needed: Sequence[bool], forced: str | None
    ) -> Gradients:
        if not self.has_tangent(grads, settings):
            return self._gradients_by_steps(grads, tensors, settings, needed)
        parts = [self._summed(*term, forced) for term in self._terms(grads, tensors, settings, needed)]
        found = self._added(parts, tensors, settings)
        return [
            each if each is None or each.dim() == tensor.dim() else each.sum(0)
            for each, tensor in zip(found, tensors, strict=True)
        ]

    def _summed(self, tensors: list[Any], settings: Settings, forced: str | None) -> Gradients:
        """The operator, except that weights which all groups share get one gradient and not one for each."""
        plan, first = decode(settings[0]), 2 + settings[1]
        groups = plan.groups(tensors) if "y" in settings[3][first:] else None
        if groups is None or plan.groups(tensors[first:]) is not None:
            return self(tensors, settings, forced)
        found = self(
            [*(_as_rows(each, groups) for each in tensors[:first]), *tensors[first:]], settings, forced
        )
        split = groups, tensors[_X].shape[-2]
        return *(None if each is None else each.unflatten(0, split) for each in found[:first]), *found[first:]

    def _gradients_by_steps(
        self, grads: Tensors, tensors: Tensors, settings: Settings, needed: Sequence[bool]
    ) -> Gradients:
        used = (*settings[:3], encode_needs([grad is not None for grad in grads]))

        def results(*operands: Any) -> Any:
            return [each for each in self.run_reference(operands, used) if each is not None]

        return pulled_back(results, [grad for grad in grads if grad is not None], tensors, needed)

    def batched(
        self, tensors: Tensors, dims: Dims, size: int, settings: Settings, forced: str | None
    ) -> tuple[Any, int]:
        """A batch of inputs becomes more rows. Any other becomes groups, which share the work on `x`."""
        first, moved = 2 + settings[1], list(tensors)
        ranks = decode(settings[0]).ranks(tensors)
        grouped = [
            tensor is not None and tensor.dim() - (dim is not None) > rank
            for tensor, dim, rank in zip(tensors, dims, ranks, strict=True)
        ]
        for k in [k for k, dim in enumerate(dims) if dim]:
            moved[k] = moved[k].movedim(dims[k], 0)
        one_model = "y" not in settings[3][first:] and dims[first:].count(None) == len(dims) - first
        if one_model and dims[_X] is not None:
            axis, split = int(any(grouped)), (size, moved[_X].shape[-2])
            for k in [k for k in range(first) if tensors[k] is not None]:
                moved[k] = with_batch(tensors[k], dims[k], size, int(grouped[k])).flatten(-3, -2)
        elif any(grouped):
            k = grouped.index(True)
            axis, split = 0, (size, moved[k].shape[dims[k] is not None])
            for k in [k for k, dim in enumerate(dims) if grouped[k] or dim is not None]:
                each = with_batch(tensors[k], dims[k], size, 0)
                each = each if grouped[k] else each.unsqueeze(1).expand(*split, *each.shape[1:])
                moved[k] = each.flatten(0, 1)
        else:
            return self(moved, settings, forced), 0
        return for_each(lambda each: each.unflatten(axis, split), self(moved, settings, forced)), axis


_derivative = _Derivative()


def transformed_plan(
    plan: Plan, x: Tensor, tensors: Sequence[Tensor], dtype: torch.dtype, forced: str | None
) -> Tensor:
    """`[rows, in]` to `[rows, out]` in `dtype`."""
    return _derivative((x, None, *tensors), (plan.token, 0, dtype, "ny" + "n" * len(tensors)), forced)[_GRAD]


def input_gradient(
    plan: Plan, grad: Tensor, x: Tensor, tensors: Sequence[Tensor], dtype: torch.dtype, forced: str | None
) -> Tensor:
    """The backward pass for `x` alone, as one node that can be differentiated in turn."""
    return _derivative((x, grad, *tensors), (plan.token, 0, dtype, "yn" + "n" * len(tensors)), forced)[_X]


def weight_gradients_by_row(
    plan: Plan, grad: Tensor, x: Tensor, tensors: Sequence[Tensor], needed: Sequence[bool], forced: str | None
) -> Gradients:
    """The backward pass of each row alone: `[rows, *shape]` for each of `tensors` that is `needed`."""
    settings = plan.token, 0, grad.dtype, "nn" + encode_needs(needed)
    return _derivative((x[:, None], grad[:, None], *tensors), settings, forced)[2:]
