"""The private names of PyTorch that the package uses, and why.

None is needed to import the package. If one is gone, a correct but slower stand-in takes its place:

- Without a name that decides whether a kernel may run, every call takes the reference. `MISSING` lists those.
- Without a name that only `torch.func` needs, its transforms take the reference. `MISSING_FOR_TRANSFORMS`
  lists those.

Other files read `nn.Module`'s dicts (`_modules`, `_parameters` and `_buffers`) in place, since `__getattr__`
costs more than a small layer's kernel, and override its `_apply`, `_save_to_state_dict` and
`_load_from_state_dict`. `nn/state/resize.py` reads FSDP1's `_fsdp_flattened` and clears L-BFGS's
`_numel_cache`, and `backends/convolution.py` reads a tensor's `_base` and `_version`. Triton's private names
are in `backends/triton/internals.py`.
"""

import functools
import importlib
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from typing import Any, TypeVar

import torch
from torch import Tensor
from torch.autograd import forward_ad
from torch.overrides import has_torch_function_unary

AnyCallable = TypeVar("AnyCallable", bound=Callable[..., Any])

MISSING: list[str] = []
MISSING_FOR_TRANSFORMS: list[str] = []
PLAIN = (Tensor, torch.nn.Parameter)


def _optional(module: str, name: str, stand_in: Any) -> Any:
    try:
        return functools.reduce(getattr, name.split("."), importlib.import_module(module))
    except (ImportError, AttributeError):
        return stand_in


def _needed(module: str, name: str, stand_in: Any = None, missing: list[str] = MISSING) -> Any:
    """Look up a name without which the kernels could give wrong results, or else add it to `missing`."""
    found = _optional(module, name, None)
    if found is None:
        missing.append(f"{module}.{name}")
    return stand_in if found is None else found


_for_transforms = functools.partial(_needed, missing=MISSING_FOR_TRANSFORMS)


def _has_no_memory(tensor: Tensor) -> bool:
    """The slow, public way to recognise a batched tensor."""
    try:
        return type(tensor) in PLAIN and tensor.layout is torch.strided and tensor.untyped_storage() is None
    except RuntimeError:
        return True


# `torch.func`, forward-mode AD and dispatch modes have to see each operator, so a call checks for them.
in_func_transform: Callable[[], bool] = _optional("torch._C", "_are_functorch_transforms_active", None)
if in_func_transform is None:
    _level = _needed("torch._C._functorch", "maybe_current_level", lambda: 0)
    in_func_transform = lambda: _level() is not None  # noqa: E731
dispatch_modes: Callable[[], int] = _needed("torch._C", "_len_torch_dispatch_stack", lambda: 1)
_needed("torch.autograd.forward_ad", "_current_level")
# Registered operators use these to skip their autograd step, and to turn into ONNX's standard operators.
below_autograd = _needed("torch._C", "_AutoDispatchBelowAutograd")
register_decomposition = _needed("torch._decomp", "register_decomposition", lambda *_, **__: lambda f: f)
_is_legacy_batched = _for_transforms("torch._C._functorch", "is_legacy_batchedtensor", _has_no_memory)
_add_legacy_batch, _remove_legacy_batch = (
    _for_transforms("torch", f"_{verb}_batch_dim") for verb in ("add", "remove")
)
_is_zero = _needed("torch", "Tensor._is_zerotensor")
_top_hooks, _pop_hooks, _push_hooks = (
    _needed("torch._C._autograd", f"_{verb}_saved_tensors_default_hooks") for verb in ("top", "pop", "push")
)
_will_execute = _optional("torch._C", "_will_engine_execute_node", lambda _: True)
_FakeTensor = _optional("torch._subclasses", "FakeTensor", ())
# Every compiler passes a graph through this mode. Without it, AOTInductor keeps our operators in its package.
FunctionalTensorMode = _optional("torch._subclasses.functional_tensor", "FunctionalTensorMode", None)
tree_leaves = _optional("torch.utils._pytree", "tree_leaves", lambda value: [value])


def _public_adamw(*tensors: Any, **settings: Any) -> None:
    counts = [count - 1 for count in tensors[-1]]  # the public function increments the step counts itself
    importlib.import_module("torch.optim.adamw").adamw(*tensors[:-1], counts, fused=True, **settings)


# The kernel of `torch.optim.AdamW(fused=True)`, without the regrouping that the class does at each step.
fused_adamw = _optional("torch", "_fused_adamw_", _public_adamw)
# These tell whether the profiler or a `FlopCounterMode` is active, and so has to see each operator.
profiling: Callable[[], bool] = _optional("torch.autograd", "_profiler_enabled", lambda: False)
dispatch_mode_stack = _optional("torch.utils._python_dispatch", "_get_current_dispatch_mode_stack", list)
# These let `ops/transforms.py` apply `torch.func`'s transforms one at a time. The public route, an
# `autograd.Function`, builds a class at each call, and drops the outer tangent of `jvp(jvp(...))`.
top_transform = _for_transforms("torch._C._functorch", "peek_interpreter_stack")
pop_transform = _for_transforms("torch._C._functorch", "pop_dynamic_layer_stack")
push_transform = _for_transforms("torch._C._functorch", "push_dynamic_layer_stack")
vmap_transform = _for_transforms("torch._C._functorch", "CVmapInterpreterPtr")
grad_transform = _for_transforms("torch._C._functorch", "CGradInterpreterPtr")
jvp_transform = _for_transforms("torch._C._functorch", "CJvpInterpreterPtr")
wrap_batched = _for_transforms("torch._C._functorch", "_add_batch_dim")
unwrap_batched = _for_transforms("torch._C._functorch", "_unwrap_batched")
wrap_tracked = _for_transforms("torch._C._functorch", "_wrap_for_grad")
unwrap_tracked = _for_transforms("torch._C._functorch", "_unwrap_for_grad")
unwrap_if_dead = _for_transforms("torch._C._functorch", "unwrap_if_dead")
allow_single_level = _for_transforms("torch._functorch.utils", "enable_single_level_autograd_function")
SingleLevelFunction: Any = _for_transforms("torch.autograd.function", "_SingleLevelFunction", object)
forward_grad_mode = _for_transforms("torch.autograd.forward_ad", "_set_fwd_grad_enabled")


def in_forward_ad() -> bool:
    return getattr(forward_ad, "_current_level", 0) >= 0


def through_vmap(function: Callable[..., Sequence[Any]], grads: Sequence[Any]) -> Sequence[Any] | None:
    """`function(*grads)` under `torch.vmap`, if the older vmap of `is_grads_batched` has batched `grads`.

    Returns `None` if they are not batched that way, or cannot be converted.
    """
    batched = [grad is not None and _is_legacy_batched(grad) for grad in grads]
    if not any(batched) or MISSING_FOR_TRANSFORMS or in_func_transform() or in_forward_ad():
        return None
    level = 1  # only the outermost batch is removed, so nested batches fail the check below
    plain = [
        _remove_legacy_batch(g, level, 1, 0) if each else g for g, each in zip(grads, batched, strict=True)
    ]
    if any(grad is not None and _is_legacy_batched(grad) for grad in plain):
        return None
    count = 0

    def present(*grads: Any) -> dict[int, Tensor]:
        nonlocal count
        count = len(found := function(*grads))
        return {k: each for k, each in enumerate(found) if each is not None}

    found = torch.vmap(present, tuple(0 if each else None for each in batched))(*plain)
    return [_add_legacy_batch(found[k], 0, level) if k in found else None for k in range(count)]


def is_lazy(grad: Tensor) -> bool:
    """Whether `grad`'s values are not in its memory, as under `is_grads_batched` or after `sgn`."""
    return _is_legacy_batched(grad) or _is_zero(grad) or grad.is_neg()


_is_tracing = _optional("torch._C", "_is_tracing", torch.jit.is_tracing)


def is_watched(tensor: Tensor) -> bool:
    """Whether a kernel may not be called directly on `tensor`.

    That is so if a subclass, a mode or a tracer has to see each operator, or if `is_lazy(tensor)`.
    """
    subclass = type(tensor) not in PLAIN or has_torch_function_unary(tensor)
    return bool(MISSING or subclass or _is_tracing() or dispatch_modes() or is_lazy(tensor))


def needs_operators(tensor: Tensor) -> bool:
    """`is_watched(tensor) or in_func_transform() or in_forward_ad()`.

    The conditions are written out here because each Python call is 1 % of a small network's step.
    """
    return bool(
        MISSING
        or type(tensor) not in PLAIN
        or in_func_transform()
        or forward_ad._current_level >= 0
        or _is_tracing()
        or dispatch_modes()
        or has_torch_function_unary(tensor)
        or _is_legacy_batched(tensor)
        or _is_zero(tensor)
        or tensor.is_neg()
    )


def is_fake(tensor: Tensor) -> bool:
    """Whether `tensor` has a shape but no values."""
    return tensor.is_meta or isinstance(tensor, _FakeTensor)


def wanted(nodes: Sequence[Any], inputs: int) -> list[bool]:
    """For each of the autograd `nodes`, whether the running backward pass may need its gradient.

    The first `inputs` nodes belong to inputs, and the rest to weights.

    The engine raises an error for a leaf that `autograd.grad` was asked about, which means that its gradient
    is needed. An error takes 20 µs, so after the first weight that raises, the later ones are assumed to be
    needed too.
    """
    found, assumed = [], False
    for k, node in enumerate(nodes):
        try:
            found.append(node is not None and (assumed or _will_execute(node)))
        except RuntimeError:
            found.append(True)
            assumed = k >= inputs
    return found


@contextmanager
def without_saved_tensor_hooks() -> Iterator[None]:
    """Suspend the hooks of checkpointing and offloading, under which `torch.func.vjp` refuses to run."""
    suspended = []
    while not MISSING and (hooks := _top_hooks(True)):
        suspended.append(hooks)
        _pop_hooks()
    try:
        yield
    finally:
        for hooks in reversed(suspended):
            _push_hooks(*hooks)


def constant_when_compiled(function: AnyCallable) -> AnyCallable:
    """`torch.compiler.assume_constant_result`, without the second that importing the compiler takes."""
    vars(function)["_dynamo_marked_constant"] = True
    return function


@constant_when_compiled
def is_exporting() -> bool:
    """Whether `torch.export` is running.

    This is evaluated outside the trace, because inside it torch 2.11 answers `True` for any `torch.compile`.
    """
    return torch.compiler.is_exporting()


def guarded(number: float) -> float:
    """`number` as a constant. Under `torch.compile(dynamic=True)` a module's float is otherwise a symbol."""
    if not torch.compiler.is_dynamo_compiling():
        return number
    from torch.fx.experimental.symbolic_shapes import guard_scalar

    return guard_scalar(number)


def allow_inductor_fallback(operator: str) -> None:
    """Let Inductor call `operator`. If `CI` is set, it refuses unlisted ones that have a decomposition."""
    listed: set[str] = getattr(sys.modules.get("torch._inductor.lowering"), "FALLBACK_ALLOW_LIST", set())
    listed.add(operator)


def compiles_ahead_of_time() -> bool:
    """Whether AOTInductor is compiling a program."""
    state = getattr(sys.modules.get("torch._inductor.virtualized"), "V", None)
    return getattr(state, "aot_compilation", False) is True


def eager_only() -> Any:
    """A context in which compiled code runs eagerly. Nothing is compiled if the compiler is not loaded."""
    return torch.compiler.set_stance("force_eager") if "torch._dynamo" in sys.modules else nullcontext()


def is_replica(module: torch.nn.Module) -> bool:
    """Whether `nn.DataParallel` made `module`, a shallow copy that points at the original's parts."""
    return "_is_replica" in module.__dict__


_HOOKS = ("forward_pre_hooks", "forward_hooks", "backward_pre_hooks", "backward_hooks")
# A plan does not call a network's inner modules, so it has to check that no global hook expects those calls.
GLOBAL_HOOKS = [_needed("torch.nn.modules.module", f"_global_{name}", {}) for name in _HOOKS]


def call_hooks(module: torch.nn.Module) -> list[dict[Any, Any]]:
    return [
        module._forward_pre_hooks,
        module._forward_hooks,
        module._backward_pre_hooks,
        module._backward_hooks,
    ]


# The attributes of a module that hold the hooks on its calls, and how each is to be called.
CALL_HOOK_FIELDS = [
    name for name in vars(torch.nn.Module()) if "hook" in name and ("forward" in name or "backward" in name)
]


def has_state_hooks(module: torch.nn.Module) -> bool:
    """Whether `module` has a hook on saving or loading its state."""
    return any(hooks for name, hooks in vars(module).items() if "state_dict" in name and "hook" in name)


def has_gradient_hooks(tensor: Tensor) -> bool:
    """Whether `tensor` has hooks on its gradient, which then has to come through autograd."""
    return bool(
        getattr(tensor, "_backward_hooks", True) or getattr(tensor, "_post_accumulate_grad_hooks", True)
    )


def has_hooks(module: torch.nn.Module) -> bool:
    return any([len(each) > 0 for each in (*call_hooks(module), *GLOBAL_HOOKS)])  # noqa: C419


def runs_only(module: torch.nn.Module, forward: Any, hooks: bool = True) -> bool:
    """Whether calling `module` runs the function `forward` and nothing else.

    With `hooks=False`, the module's hooks are ignored.
    """
    if type(module).forward is not forward or "forward" in module.__dict__:
        return False
    if getattr(module, "_compiled_call_impl", None) is not None:
        return False
    return not (hooks and has_hooks(module))


def uncompiled(model: Any) -> Any:
    """The module inside a `torch.compile` wrapper, or `model` itself."""
    return getattr(model, "_orig_mod", model)


def ragged_dimension(x: Tensor) -> int:
    """The ragged dimension of a jagged tensor. It is 1 unless the tensor was transposed."""
    return getattr(x, "_ragged_idx", 1)
