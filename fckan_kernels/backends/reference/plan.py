"""What a plan computes, a step at a time.

A backend with kernels for whole plans has a `plan` module with these functions:

- `row_limit(plan, dtype)`: the most rows for which it should run `plan`; 0 for never, `None` for any.
- `forward(plan, x, tensors, dtype, save)`: `(walk(...), saved)`. With `save`, `saved` is a flat tensor of
  `rows · plan.saved_width` numbers in the precision of the arithmetic, laid out as the backend likes.
  Without, or if that width is 0, it is `None`.
- `backward(plan, grad_output, x, saved, tensors, needed)`: a gradient for each of `(x, *tensors)` that is
  `needed`, and `None` for the others. A grid's is never needed.

It may also have `derivative`, as below, and with it `differentiates(plan)`: whether it should be used.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from ..steps import Plan, Step
from . import combine, contraction, edge_sum
from .common import gradients, widened
from .norm import layer_norm


class Operators(NamedTuple):
    """The three operators, with the arguments of their front ends in `ops`."""

    contract: Callable[..., Tensor]
    edge_sum: Callable[..., Tensor]
    combine: Callable[..., Tensor]


def _contract(x: Tensor, *arguments: Any) -> Tensor:
    weight, base_weight, bias, grid, function, dtype = arguments
    return contraction.forward(x, None, weight, base_weight, bias, grid, function, 0, dtype)


REFERENCE = Operators(_contract, edge_sum.forward, combine.forward)


def multiply_pairs(x: Tensor, width: int) -> Tensor:
    """`[rows, width]`: the last values of each row are multiplied in adjacent pairs."""
    first = 2 * width - x.shape[1]
    return torch.cat([x[:, :first], x[:, first::2] * x[:, first + 1 :: 2]], dim=1)


def _run(step: Step, inputs: list[Tensor], tensors: list[Any], operators: Operators) -> Tensor:
    x = inputs[0]
    match step.kind:
        case "contraction":
            return operators.contract(x, *tensors, step.setting, x.dtype)
        case "edge_sum":
            return operators.edge_sum(x, *tensors, step.setting, x.dtype)
        case "combine":
            return operators.combine(inputs, *tensors, step.setting)
        case "module":
            return step.setting(x)
        case "silu":
            return nn.functional.silu(x)
        case "products":
            return multiply_pairs(x, step.width)
        case "concat":
            return torch.cat(inputs, dim=1)
    wide = [widened(tensor, x.dtype) for tensor in tensors]
    match step.kind:
        case "norm":
            return layer_norm(x, wide[0], wide[1], step.setting)
        case "affine":
            return torch.addcmul(wide[1], x, wide[0])
        case "linear":
            return nn.functional.linear(x, wide[0].T, wide[1])
        case "add":
            return sum([*inputs[1:], *(bias for bias in wide if bias is not None)], x)
    raise ValueError(f"expected a kind of step that plans have, got {step.kind!r}")


def walk(
    plan: Plan, x: Tensor, tensors: Sequence[Tensor], dtype: torch.dtype, operators: Operators = REFERENCE
) -> Tensor:
    """`[rows, in]` to `[rows, out]` in `dtype`. The values between steps are in at least float32."""
    values = [widened(x, dtype)]
    for step in plan.steps:
        values.append(_run(step, [values[k] for k in step.inputs], step.pick(tensors), operators))
    return values[-1].to(dtype)


def derivative(
    plan: Plan,
    operands: Sequence[Any],
    order: int,
    dtype: torch.dtype,
    needed: Sequence[bool],
    operators: Operators = REFERENCE,
) -> tuple[Tensor | None, ...]:
    """The `needed` gradients of `grad · Dⁿy[directions]`, where `y = walk(plan, x, tensors)` and n = `order`.

    `operands` are `x, grad, *directions, *tensors`. `grad` may be `None` if only its own is needed. If any
    operand has a leading group axis, each group is such a problem, and all results have that axis.
    """
    if plan.groups(operands) is not None:
        ranks = plan.ranks(operands)
        axes = [
            0 if t is not None and t.dim() > rank else None for t, rank in zip(operands, ranks, strict=True)
        ]
        one = functools.partial(
            derivative, plan, order=order, dtype=dtype, needed=needed, operators=operators
        )
        result_axes: Any = tuple(0 if need else None for need in needed)
        return torch.vmap(one, (axes,), result_axes)(list(operands))

    def product(x: Tensor, grad: Tensor, *others: Tensor, order: int = order) -> Tensor:
        if not order:
            return (grad * walk(plan, x, others[len(others) - len(plan.shapes) :], dtype, operators)).sum()
        slope = torch.func.grad(product)(x, grad, *others, order=order - 1)
        return (slope * others[order - 1]).sum()

    x, grad, *others = operands
    if grad is None and not order:
        return None, walk(plan, x, others, dtype, operators), *[None] * len(others)
    grad = x.new_zeros(x.shape[0], plan.out_features, dtype=dtype) if grad is None else grad
    return tuple(gradients(product, None, (x, grad, *others), needed))
