"""The plan of a convolution's layers, run on an image. Layers with the same plan run as one."""

# ruff: noqa: C419 (`torch.compile` cannot trace a generator as an argument)

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling

from ..._torch import in_forward_ad, in_func_transform, is_exporting, runs_only
from ...backends.reference.common import without_autocast
from ...backends.reference.convolution import gather, padded
from ...backends.reference.plan import Operators, assemble, run_step
from ...backends.steps import LAYERS, Step, setting_token
from ...backends.window import Window
from ...functions import Function, GridBasis
from ...integrations.accelerate import is_fsdp, is_offloaded, unhooked
from ...ops.backend import choice, uses_reference
from ...ops.convolution import convolve
from ...ops.patches import Rows, is_only_recorded, on_patches
from ...ops.plan_derivative import OPERATORS
from ...plan import Lowering, lower
from ...plan.cache import current_steps
from ...plan.route import count_batches, step_dtypes
from ..inputs import result_dtype
from ..network import Network

# Layers are stacked only if each has at most this many edges. A wider layer has enough work to be faster on
# its own, where a GPU may hand its products to the vendor's library.
MAX_EDGES = 2**12

_HAVE_KERNELS = ("contraction", "edge_sum")
_TAKE_GROUPS = (*_HAVE_KERNELS, "combine")
_KEEP_TAPS = ("affine", "norm")  # these give a value for each of a patch's values


def _run_step(
    step: Step, inputs: list[Tensor], tensors: list[Any], dtype: torch.dtype, operators: Operators
) -> Tensor:
    """`run_step` on values and tensors that have a group axis."""
    if inputs[0].shape[0] == 1:
        tensors = [None if each is None else each.squeeze(0) for each in tensors]
        return run_step(step, [each.squeeze(0) for each in inputs], tensors, dtype, operators)[None]
    if step.kind in _TAKE_GROUPS:
        return run_step(step, inputs, tensors, dtype, operators)
    axes = 0, [None if each is None else 0 for each in tensors]
    return torch.vmap(partial(run_step, step, dtype=dtype, operators=operators), axes)(inputs, tensors)


def _with_factor(operator: Callable[..., Tensor], factor: Tensor, x: Tensor, *arguments: Any) -> Tensor:
    return operator(x, *arguments, factor.view_as(x))


class Kernel:
    """The steps of one or more layers that have the same plan. `tensors` have a leading axis of groups."""

    def __init__(self, steps: Lowering, tensors: list[Tensor], groups: int, dtype: torch.dtype) -> None:
        self.steps, self.tensors, self.groups, self.dtype = steps, tensors, groups, dtype

    def _reads_image(self, image: Tensor) -> bool:
        """Whether the convolution's own operator can run each step that reads the patches."""
        if self.steps.token is None or is_exporting() or in_func_transform() or in_forward_ad():
            return False
        if torch.jit.is_tracing() or uses_reference(choice.forced, image.device.type):
            return False
        return all(
            [
                step.kind in _HAVE_KERNELS
                and not (
                    step.kind == "contraction" and getattr(step.pick(self.tensors)[3], "requires_grad", False)
                )
                for step in self.steps.steps
                if 0 in step.inputs
            ]
        )

    def _on_image(self, image: Tensor, window: Window, dtypes: list[torch.dtype]) -> Tensor:
        values = [image]
        for step, dtype in zip(self.steps.steps, dtypes, strict=True):
            own = step.pick(self.tensors)
            if step.inputs == (0,):
                bias = own.pop(2 if step.kind == "contraction" else 3)
                values.append(convolve(image, own, bias, step.setting, window, dtype))
            else:
                values.append(_run_step(step, [values[k] for k in step.inputs], own, dtype, OPERATORS))
        return values[-1]

    def on_rows(
        self, dtypes: list[torch.dtype], x: Tensor, inside: Tensor | None, *tensors: Tensor
    ) -> Tensor:
        values, by_tap = [x], [True]
        with without_autocast(x):
            for step, dtype in zip(self.steps.steps, dtypes, strict=True):
                inputs, operators = [values[k] for k in step.inputs], OPERATORS
                by_tap.append(by_tap[step.inputs[0]] and step.kind in _KEEP_TAPS)
                if inside is not None and by_tap[step.inputs[0]] and not by_tap[-1]:
                    if step.kind not in LAYERS:
                        raise ValueError(
                            "expected a layer with no fixed edge and no wrapped or replaced module, since "
                            "padding_mode='skip' cannot leave out their taps"
                        )
                    inputs = [inputs[0] * inside] if step.kind == "linear" else inputs
                    operators = operators._replace(
                        contract=partial(_with_factor, operators.contract, inside),
                        edge_sum=partial(_with_factor, operators.edge_sum, inside),
                    )
                values.append(_run_step(step, inputs, step.pick(tensors), dtype, operators))
        return values[-1]

    def __call__(self, image: Tensor, window: Window) -> Tensor:
        """`[batch, channels, *axes]` to `[groups, batch · positions, out]`, in at least float32."""
        steps, dtypes = self.steps, [self.dtype] * len(self.steps.steps)
        if self.dtype.itemsize < 4:
            rows = image.new_empty(()).expand(window.positions(image.shape)).flatten()
            dtypes = step_dtypes(steps, rows, self.dtype)
        if self._reads_image(image):
            return self._on_image(image, window, dtypes)
        fused = all([s.setting.built_in for s in steps.steps if isinstance(s.setting, Function)])
        apply = partial(self.on_rows, dtypes)
        return on_patches(Rows(apply, self.tensors, self.groups, steps.widths[-1], fused), window, image)


def _as_kernels_see(setting: Any) -> Any:
    """The part of a step's setting that the kernels read. A grid's range and padding are in its tensors."""
    if isinstance(setting, GridBasis):
        return (
            setting.name,
            setting.coefficients,
            setting.spline_order,
            setting.grid_columns,
            setting.base_name,
        )
    return setting_token(setting)


def _structure(steps: Lowering) -> list[tuple[Any, ...]]:
    return [(*step[:4], _as_kernels_see(step[4])) for step in steps.steps]


def _alike(first: Lowering, second: Lowering) -> bool:
    if first.token is None or second.token is None:
        return False
    return first.token == second.token or _structure(first) == _structure(second)


def _has_to_be_called(layer: Network, steps: Lowering) -> bool:
    """Whether the layer has a hook, a wrapper or a batch norm, which expect one call on all the rows."""
    if steps.statistics or not runs_only(layer, Network.forward):
        return True
    return steps.token is None and any([step.kind == "module" for step in steps.steps])


def _kernel(layer: Network, found: Sequence[tuple[Lowering, list[Tensor]]], image: Tensor) -> Kernel:
    """`found` has the `current_steps` of `layer`, and of any layers that are stacked with it."""
    rows = [assemble(steps.plan, steps.pieces(stored, copied=len(found) > 1)) for steps, stored in found]
    tensors = [torch.stack(each) if each[1:] else each[0][None] for each in zip(*rows, strict=True)]
    dtype = result_dtype(layer, image.new_empty(0, layer.in_features), layer._first_weight())
    return Kernel(found[0][0], tensors, len(found), dtype)


def _skipping(layer: Network, x: Tensor, inside: Tensor) -> tuple[Tensor, torch.dtype]:
    """The layer's steps on all the patches. Its hooks do not run, since a call could not leave out taps."""
    if not is_dynamo_compiling() and any(map(is_fsdp, layer.modules())):
        raise ValueError(
            "with padding_mode='skip', expected FSDP to wrap the whole convolution, not its parts"
        )
    with unhooked(layer) if not is_dynamo_compiling() and is_offloaded(layer) else nullcontext():
        steps = lower(layer)
        kernel = _kernel(layer, [(steps, [])], x)
        count_batches(steps)
        dtypes = [torch.promote_types(kernel.dtype, torch.float32)] * len(steps.steps)
        return kernel.on_rows(dtypes, x, inside, *kernel.tensors), kernel.dtype


def _alone(
    layer: Network, found: tuple[Lowering, list[Tensor]], image: Tensor, window: Window
) -> tuple[Tensor, torch.dtype]:
    if not _has_to_be_called(layer, found[0]):
        kernel = _kernel(layer, [found], image)
        return kernel(image, window), kernel.dtype
    image, inside = padded(image, window)
    x = gather(image, window.unpadded(), 1)
    if inside is not None:
        return _skipping(layer, x, gather(inside, window.unpadded(), 1))
    y = layer(x)
    return y, y.dtype


def run_layers(layers: Sequence[Network], window: Window, image: Tensor) -> Tensor:
    """Each of `layers` on its equal share of the channels: `[batch, channels, *axes]` to the same layout."""
    found, first = [current_steps(layer) for layer in layers], layers[0]
    together = (
        len(layers) > 1
        and first.in_features * first.out_features <= MAX_EDGES
        and not is_only_recorded(image)
        and all([_alike(found[0][0], steps) for steps, _ in found])
        and not any([_has_to_be_called(layer, each[0]) for layer, each in zip(layers, found, strict=True)])
        # Under `vmap`, picking the fixed edges' inputs would have each batch size compile again.
        and not (is_dynamo_compiling() and any([step.kind == "fixed" for step in found[0][0].steps]))
    )
    if together:
        kernel = _kernel(first, found, image)
        results = [(kernel(image, window), kernel.dtype)]
    else:
        shares = image.chunk(len(layers), dim=1) if len(layers) > 1 else [image]
        results = [_alone(*each, window) for each in zip(layers, found, shares, strict=True)]
    positions = window.positions(image.shape)
    images = [
        y.unflatten(1, positions).movedim(-1, 2).transpose(0, 1).contiguous().flatten(1, 2).to(dtype)
        for y, dtype in results
    ]
    return torch.cat(images, dim=1) if images[1:] else images[0]
