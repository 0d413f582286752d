"""What happens to an optimizer when its model's parameters are resized, replaced or added to.

The rule: an optimizer that no longer matches the model raises in its next step, before it changes anything.
It never steps with the moments of another grid, and never silently leaves a weight out. The `Trainer` owns
its optimizer, so it starts such moments afresh instead (`AdamW.follow_model`).

| Event | The parameter | An earlier optimizer |
| --- | --- | --- |
| A state with another grid size is loaded | `resize` | raises while it has moments of the old size |
| `fit_grid` or `refine` | `retire` | raises, as does a new fused one that is given its moments |
| An edge is fixed, which adds a parameter | `renew` | raises |

A load keeps the parameter because resuming makes the optimizer first and loads its state last. `fit_grid`
cannot: it may keep a weight's shape, and then nothing tells old moments from new ones.
"""

import functools
from typing import Any, NoReturn

import torch
from torch import Tensor, nn
from torch.optim.optimizer import register_optimizer_step_pre_hook

# The attribute of a resized weight that holds its earlier numbers of coefficients.
_FORMER_SIZES = "_fckan_former_sizes"


def is_plain(tensor: Tensor) -> bool:
    """Whether it is an unsharded parameter. FSDP1 marks those it shards, and FSDP2 changes their class."""
    return type(tensor) is nn.Parameter and not hasattr(tensor, "_fsdp_flattened")


def resize(weight: nn.Parameter, shape: tuple[int, ...]) -> None:
    """Give `weight` (`[in, coefficients, out]`) another number of coefficients, all zero, in place."""
    former = {*getattr(weight, _FORMER_SIZES, ()), weight.shape[1]}
    setattr(weight, _FORMER_SIZES, list(former - {shape[1]}))
    _check_every_step()
    weight.grad, values = None, weight.new_zeros(shape)
    # While an earlier graph is alive, autograd remembers the old shape unless the dtype changes too.
    weight.data = values.new_empty(0, dtype=torch.float16 if values.itemsize > 2 else torch.float32)
    weight.data = values


@functools.cache
def _check_every_step() -> None:
    """A parameter does not know its optimizers, so from the first resize on, every optimizer is checked."""
    register_optimizer_step_pre_hook(_refuse_old_moments)


def _refuse_old_moments(optimizer: torch.optim.Optimizer, *_: Any) -> None:
    """PyTorch's fused optimizers do not check shapes, and would write past the end of a smaller moment."""
    # A compiled step checks shapes itself.
    if not torch.compiler.is_compiling() and _has_old_moments(optimizer):
        raise RuntimeError(
            "this optimizer's moments are for another grid size than the model now has; load the states of "
            "both from the same checkpoint, or make a new optimizer from model.parameters()"
        )


def _has_old_moments(optimizer: torch.optim.Optimizer) -> bool:
    if isinstance(optimizer, torch.optim.LBFGS):  # its state is vectors over all the parameters together
        parameters = optimizer.param_groups[0]["params"]
        if not any(hasattr(each, _FORMER_SIZES) for each in parameters):
            return False
        optimizer._numel_cache = None  # its own load_state_dict leaves the old total here
        direction = optimizer.state.get(parameters[0], {}).get("d")
        return direction is not None and len(direction) != sum(map(Tensor.numel, parameters))
    # Some optimizers keep factored moments of other shapes, so only a former size counts against them. A
    # fused optimizer keeps none, so it can be checked on a copied or replaced weight too, which has no mark.
    return any(
        moment.shape[1] in getattr(weight, _FORMER_SIZES, ())
        or (group.get("fused") and moment.shape != weight.shape)
        for group in optimizer.param_groups
        for weight in group["params"]
        if weight.dim() == 3
        for moment in optimizer.state.get(weight, {}).values()
        if isinstance(moment, Tensor) and moment.dim() == 3
    )


class RetiredParameter(nn.Parameter):
    """Its values stay readable. Its `grad`, which every optimizer reads in each step, raises."""

    @property
    def grad(self) -> NoReturn:
        raise RuntimeError(
            "this parameter was replaced by fit_grid, refine or the fixing of an edge, and training it "
            "changes nothing; make a new optimizer from model.parameters()"
        )

    @grad.setter
    def grad(self, value: Any) -> None:
        pass


def retire(parameter: nn.Parameter) -> None:
    """Call this on a parameter that its model has replaced."""
    _check_every_step()
    parameter.grad = None
    parameter.__class__ = RetiredParameter


@torch.inference_mode(False)
def renew(part: nn.Module, model: nn.Module) -> None:
    """Replace the trained parameters of `part` by new ones on the same memory, wherever `model` holds them.

    Call this when `part` has gained a parameter, which an earlier optimizer would never train. If all
    of `part` is frozen, the optimizer may hold none of it, so the rest of `model` is replaced instead.
    """
    own, everything = (
        [each for each in module.parameters() if is_plain(each) and each.requires_grad]
        for module in (part, model)
    )
    successors = {old: nn.Parameter(old.data) for old in own or everything}
    for module in model.modules():
        for name, old in list(module._parameters.items()):
            if old is not None and old in successors:
                setattr(module, name, successors[old])
    for old in successors:
        retire(old)
