"""An operator under `torch.func`: each transform, innermost first, unwraps the call for the next."""

from contextlib import nullcontext
from typing import Any

import torch
from torch import Tensor
from torch.autograd.forward_ad import make_dual, unpack_dual

from .. import _torch
from .autograd import backend_for, gradients, save_call
from .rules import Rules, Settings, Tensors, for_each


def _alive(tensor: Tensor | None) -> Tensor | None:
    """`tensor` without the wrappers of finished transforms, such as a `vjp` whose pull-back now runs."""
    while tensor is not None and (inner := _torch.unwrap_if_dead(tensor)) is not tensor:
        tensor = inner
    return tensor


def _backend_for(tensors: Tensors, forced: str | None) -> str | None:
    """`backend_for`, outside the last transform. Inside one, wrappers hide what the tensors are."""
    return forced if _torch.in_func_transform() else backend_for(tensors, forced)


class _Outside:
    """A context without the innermost transform."""

    def __enter__(self) -> None:
        self.transform = _torch.pop_transform()

    def __exit__(self, *_: object) -> None:
        _torch.push_transform(self.transform)


def _vmap(operator: Rules, top: Any, tensors: Tensors, settings: Settings, forced: str | None) -> Any:
    level, size = top.level(), _torch.vmap_transform(top).batchSize()
    pairs = [(None, None) if each is None else _torch.unwrap_batched(each, level) for each in tensors]
    inner, dims = zip(*pairs, strict=True)
    with _Outside():
        forced = _backend_for(inner, forced)
        if dims.count(None) == len(dims):
            return operator(inner, settings, forced)
        result, axis = operator.batched(inner, dims, size, settings, forced)
    return for_each(lambda each: _torch.wrap_batched(each, axis, level), result)


class _OneLevel(_torch.SingleLevelFunction):
    """Links a result that is already computed to its inputs, in the graph of one `grad` transform."""

    @staticmethod
    def forward(ctx: Any, call: tuple[Rules, Any, Settings, str | None], *tensors: Any) -> Any:
        operator, result, settings, forced = call
        save_call(ctx, operator, tensors, settings, forced)
        return result

    @staticmethod
    def backward(ctx: Any, *grads: Any) -> Any:
        tensors = [_alive(each) for each in ctx.saved_tensors]
        # A transform wants the gradient of all that it tracks.
        return gradients(ctx, [_alive(each) for each in grads], tensors, only_wanted=False)


def _unwrapped(tensors: Tensors, level: int) -> Tensors:
    return [None if each is None else _torch.unwrap_tracked(each, level) for each in tensors]


def _grad(operator: Rules, top: Any, tensors: Tensors, settings: Settings, forced: str | None) -> Any:
    level, transform = top.level(), _torch.grad_transform(top)
    # After `lift`, a tensor requires a gradient only if this transform tracks it.
    lifted = [None if each is None else transform.lift(each) for each in tensors]
    tracked = torch.is_grad_enabled() and any(each is not None and each.requires_grad for each in lifted)
    if tracked and not operator.has_gradients(lifted, settings):
        return operator.run_reference(tensors, settings)
    inner = _unwrapped(tensors, level)
    with _Outside(), nullcontext() if transform.prevGradMode() else torch.no_grad():
        result = operator(inner, settings, _backend_for(inner, forced))
    result = for_each(lambda each: _torch.wrap_tracked(each, level), result)
    if not tracked:
        return result
    with _torch.allow_single_level():
        return _OneLevel.apply((operator, result, settings, forced), *lifted)


def _jvp(operator: Rules, top: Any, tensors: Tensors, settings: Settings, forced: str | None) -> Any:
    level, primals = top.level(), _unwrapped(tensors, top.level())
    pairs = zip(tensors, primals, strict=True)
    tangents = _unwrapped([None if own is bare else unpack_dual(own).tangent for own, bare in pairs], level)
    if not operator.has_tangent(tangents, settings):
        return operator.run_reference(tensors, settings)
    moved = any(each is not None for each in tangents)
    tracks_outside = _torch.jvp_transform(top).prevFwdGradMode()
    with _Outside(), nullcontext() if tracks_outside else _torch.forward_grad_mode(False):
        forced = _backend_for([*primals, *tangents], forced)
        result = operator(primals, settings, forced)
        change = operator.tangent(tangents, primals, settings, forced) if moved else None

    def dual(primal: Any, tangent: Any) -> Any:
        primal = None if primal is None else _torch.wrap_tracked(primal, level)
        return primal if tangent is None else make_dual(primal, _torch.wrap_tracked(tangent, level))

    if isinstance(result, Tensor):
        return dual(result, change)
    return tuple(map(dual, result, change or [None] * len(result)))


_RULES = {"Vmap": _vmap, "Grad": _grad, "Jvp": _jvp}


def transform(operator: Rules, tensors: Tensors, settings: Settings, forced: str | None) -> Any:
    """Call `operator` under the innermost transform."""
    top = None if _torch.MISSING_FOR_TRANSFORMS else _torch.top_transform()
    rule = None if top is None else _RULES.get(top.key().name)
    if rule is None:
        return operator.run_reference(tensors, settings)
    return rule(operator, top, [_alive(each) for each in tensors], settings, forced)
