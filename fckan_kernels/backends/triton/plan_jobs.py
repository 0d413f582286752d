"""The jobs that each kind of step becomes, in either pass.

A narrow layer joins the chain, where one program takes a block of rows through it. A wider one is spread
over programs as it would be in a launch of its own.
"""

from collections.abc import Sequence
from typing import Any

import torch

from ...functions import Linear
from ..steps import LAYERS, Plan, Step
from . import combine, contraction, dense, edge_sum, local, node_steps, plan_tiles, sums, tiles
from .bases import formulas
from .launch import TYPES, Launch, compute_dtype
from .plan_schedule import Buffer, Schedule
from .tiles import Layer


def describe(plan: Plan, step: Step, dtype: torch.dtype, tf32: bool) -> Layer:
    """The `Layer` for a step among `LAYERS`.

    A plan's values are at least float32, so the operands of its products are at least TF32.
    """
    inputs = plan.widths[step.inputs[0]]
    if step.kind == "edge_sum":
        return edge_sum.describe(step.setting, inputs, step.width, compute_dtype(dtype))
    function = step.setting or Linear()
    shape = (inputs, 0 if step.tensors[0] is None else function.coefficients, step.width)
    columns = getattr(function, "grid_columns", 0)
    return contraction.describe(contraction.kind_of(function), shape, columns, dtype, tf32, plain=False)


class _Pass:
    """What both passes share. A pass's tensors start with the input, the saved values and the plan's."""

    def __init__(self, plan: Plan, rows: int, dtype: torch.dtype, tf32: bool, saved: bool) -> None:
        self.plan, self.dtype, self.tf32, self.schedule = plan, dtype, tf32, Schedule(rows)
        self.rows, self.height, self.add = rows, self.schedule.height, self.schedule.add
        self.tensors = [
            Buffer(torch.Size(shape).numel(), False, tensor=2 + k) for k, shape in enumerate(plan.shapes)
        ]
        self.values = [Buffer(width, True) for width in plan.widths]
        self.values[0].tensor, after = 0, 0
        # The widths with the most factors of 2 come first, so that each value is aligned as its rows are.
        for k in sorted(plan.saved if saved else (), key=lambda k: -(plan.widths[k] & -plan.widths[k])):
            self.values[k].tensor, self.values[k].after = 1, after
            after += plan.widths[k]

    def nodes(self, inputs: int, outputs: int) -> Layer:
        return Layer(inputs, outputs, TYPES[compute_dtype(self.dtype)])

    def layer_launch(self, step: Step, which: int, chained: bool) -> Launch:
        """The launch for a layer's output (0), its input's gradient (1) or its weights' gradients (2)."""
        layer, rows = describe(self.plan, step, self.dtype, self.tf32), self.height if chained else self.rows
        if step.kind == "edge_sum":
            return edge_sum.launches(step.setting, rows, layer, *plan_tiles.edges(layer, chained))[which]
        kind = contraction.kind_of(step.setting or Linear())
        (curve, interval), tile = formulas(kind.name, kind.uneven), plan_tiles.dense(layer, chained)[which]
        if which == 2:
            base = step.kind == "contraction" and step.tensors[1] is not None
            return dense.weight_gradients(rows, curve, layer, tile, base)
        if interval is not None and tiles.gathers(1, layer):
            tile = plan_tiles.gather(layer, chained)
            return (local.forward, local.input_gradient)[which](rows, curve, layer, tile, interval)
        return (dense.forward, dense.input_gradient)[which](rows, curve, layer, tile)

    def is_narrow(self, step: Step, backward: bool) -> bool:
        layer = describe(self.plan, step, self.dtype, self.tf32)
        return plan_tiles.is_narrow(layer, step.kind == "edge_sum", backward)

    def combiner(self, step: Step) -> tuple[Launch, Launch]:
        tile = plan_tiles.node_step(step.width, len(step.inputs))
        name = "sum" if step.kind == "add" else step.setting
        return combine.launches(name, self.height, self.nodes(len(step.inputs), step.width), tile)

    def total(self, stacks: Sequence[Buffer], target: Buffer | None = None) -> Buffer:
        """The sum of all the parts of `stacks`, in `target` if that is given.

        No job may have read the stacks yet, because a lone stack is moved into `target` instead of being
        copied.
        """
        first = stacks[0]
        deep = any(stack.parts > 1 or stack.by_block for stack in stacks)
        if len(stacks) == 1 and not deep:
            if target is not None:  # the job that writes the stack can write straight into `target`
                first.tensor, first.after = target.tensor, target.after
            return first
        target = target or Buffer(first.size, first.by_row)
        rows, own = (self.rows, self.height) if first.by_row else (1, 1)
        counts = tuple(stack.parts for stack in stacks)
        launch = sums.of_stacks(own, rows, counts, deep, self.nodes(0, first.size))
        self.add(launch, [tuple(stacks)], [target], first.by_row)
        return target


def _contraction_tensors(step: Step, tensors: Sequence[Any]) -> list[Any]:
    """The weight, the base term's weight, the bias and the grid. A linear map is a basis of one curve."""
    picked = step.pick(tensors)
    return [picked[0], None, picked[1], None] if step.kind == "linear" else picked


def _epsilon(step: Step) -> float | None:
    return step.setting if step.kind == "norm" else None


class Forward(_Pass):
    """The jobs of a forward pass. The pass's last tensor is the output."""

    def __init__(self, plan: Plan, rows: int, dtype: torch.dtype, tf32: bool, save: bool) -> None:
        super().__init__(plan, rows, dtype, tf32, save)
        self.values[-1].tensor, self.count = 2 + len(self.tensors), 3 + len(self.tensors)
        for k, step in enumerate(plan.steps, 1):
            y = Buffer(step.width, True)
            self._step(step, [self.values[each] for each in step.inputs], y)
            self.values[k] = self.total([y], self.values[k])

    def _step(self, step: Step, inputs: list[Buffer], y: Buffer) -> None:
        x, tensors = inputs[0], step.pick(self.tensors)
        if step.kind in LAYERS:
            chained = self.is_narrow(step, backward=False)
            reads = tensors if step.kind == "edge_sum" else _contraction_tensors(step, self.tensors)
            self.add(self.layer_launch(step, 0, chained), [x, None, *reads], [y], chained)
        elif step.kind in ("combine", "add"):
            self.add(self.combiner(step)[0], [tuple(inputs), None, *[None, *tensors][-2:]], [y])
        elif step.kind in ("norm", "affine"):
            self.add(
                node_steps.norm(self.height, self.nodes(0, y.size), _epsilon(step))[0], [x, *tensors], [y]
            )
        elif step.kind == "concat":
            start = 0
            for each in inputs:
                layer = self.nodes(each.size, each.size)
                self.add(node_steps.copy(self.height, layer, 0, start, y.size), [each], [y])
                start += each.size
        else:
            self.add(
                node_steps.elementwise(step.kind, self.height, self.nodes(x.size, y.size)), [None, x], [y]
            )


class Backward(_Pass):
    """The jobs of a backward pass.

    After the plan's tensors, the pass has the gradients of the output, of the input and of the plan's
    tensors.

    The output's gradient is `uniform` if it is one value for all elements, as that of a sum is.
    """

    def __init__(
        self, plan: Plan, rows: int, dtype: torch.dtype, tf32: bool, needed: Sequence[bool], uniform: bool
    ) -> None:
        super().__init__(plan, rows, dtype, tf32, True)
        given = 2 + len(self.tensors)
        self.count = given + 1 + len(needed)
        self.grads = [
            Buffer(source.size, source.by_row, tensor=given + 1 + k) if need else None
            for k, (source, need) in enumerate(zip((self.values[0], *self.tensors), needed, strict=True))
        ]
        # For each value whose gradient is needed, the shares of that gradient from the steps that read the
        # value.
        self.stacks: dict[int, list[Buffer]] = {0: []} if needed[0] else {}
        for k, step in enumerate(plan.steps, 1):
            if any(step.pick(self.grads[1:])) or any(each in self.stacks for each in step.inputs):
                self.stacks[k] = []
        last, width = len(plan.steps), plan.out_features
        grad_output = Buffer(1 if uniform else width, not uniform, tensor=given)
        if uniform and last in self.stacks:
            filled = node_steps.copy(self.height, self.nodes(0, width), 0, 0, width)
            self.add(filled, [grad_output], [self._share(last)])
        elif last in self.stacks:
            self.stacks[last].append(grad_output)
        for k in sorted(self.stacks, reverse=True):
            if k:
                self._step(plan.steps[k - 1], self.total(self.stacks[k]))
            else:
                self.total(self.stacks[0], self.grads[0])

    def _share(self, value: int) -> Buffer:
        """A buffer for the share of a value's gradient that comes from one step that reads the value."""
        buffer = Buffer(self.plan.widths[value], True)
        self.stacks.get(value, []).append(buffer)
        return buffer

    def _sum_rows(
        self,
        launch: Launch,
        reads: Sequence[Any],
        targets: Sequence[Any],
        chained: bool = True,
        also: Any = (),
    ) -> None:
        """Add a job that writes the buffers `also`, and the gradients `targets`, which sum over rows.

        If the job writes those sums in parts, further jobs add the parts up.
        """
        stacks = [target and Buffer(target.size, False) for target in targets]
        self.add(launch, reads, [*also, *stacks], chained)
        for stack, target in zip(stacks, targets, strict=True):
            if target is not None and target.tensor is not None:
                self.total([stack], target)

    def _step(self, step: Step, grad: Buffer) -> None:
        source, grads = step.inputs[0], step.pick(self.grads[1:])
        x, tensors, wanted = self.values[source], step.pick(self.tensors), source in self.stacks
        of_norm = node_steps.norm(self.height, self.nodes(0, step.width), _epsilon(step))
        if step.kind in ("norm", "affine"):
            if wanted:
                self.add(of_norm[1], [grad, x, tensors[0]], [self._share(source)])
            if any(grads):
                self._sum_rows(of_norm[2], [grad, x], grads)
        elif step.kind in LAYERS:
            self._layer(step, grad, x, wanted)
        elif step.kind == "combine":
            branches, shares = (
                tuple(self.values[k] for k in step.inputs),
                tuple(map(self._share, step.inputs)),
            )
            self._sum_rows(
                self.combiner(step)[1], [grad, branches, None, tensors[0]], grads[:1], also=[shares]
            )
        elif step.kind in ("add", "concat"):
            start = 0
            for k in step.inputs:
                width = self.plan.widths[k]
                if k in self.stacks:
                    copy = node_steps.copy(self.height, self.nodes(step.width, width), start, 0, width)
                    self.add(copy, [grad], [self._share(k)])
                start += width if step.kind == "concat" else 0
        else:
            launch = node_steps.elementwise(step.kind, self.height, self.nodes(step.width, x.size))
            self.add(launch, [grad, x], [self._share(source)])
        if step.kind in _BIAS and (bias := grads[_BIAS[step.kind]]):
            self._sum_rows(of_norm[2], [grad, None], [None, bias])

    def _layer(self, step: Step, grad: Buffer, x: Buffer, wanted: bool) -> None:
        if step.kind == "edge_sum":
            edges, targets = step.pick(self.tensors)[:3], step.pick(self.grads[1:])[:3]
            for_input, for_weights = edges, [None, *edges]
            if any(targets):  # the kernel writes all three gradients, so unwanted ones go to scratch
                targets = [target or Buffer(edges[0].size, False) for target in targets]
        else:
            weight, base_weight, _, grid = _contraction_tensors(step, self.tensors)
            for_input, for_weights = [weight, base_weight, grid], [None, grid]
            targets = _contraction_tensors(step, self.grads[1:])[:2]
        narrow = self.is_narrow(step, backward=True)
        if wanted:
            launch = self.layer_launch(step, 1, narrow)
            self.add(launch, [grad, x, *for_input], [self._share(step.inputs[0])], narrow)
        if any(targets):
            # In a chain each block writes a partial sum, which a later launch adds up. For a short batch that
            # later launch can compute the whole gradient instead.
            chained = narrow and self.rows > plan_tiles.SHORT_BATCH
            self._sum_rows(self.layer_launch(step, 2, chained), [grad, x, *for_weights], targets, chained)


# The index of the bias among the tensors of each kind of step.
_BIAS = {"contraction": 2, "edge_sum": 3, "linear": 1, "add": 0, "combine": 1}
