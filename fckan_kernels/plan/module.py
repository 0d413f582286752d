"""The base of the modules inside a network, and the plan of a whole network."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from .lowering import Lowering
from .route import run


class Lowerable(nn.Module):
    """A module that owns tensors and says which steps it contributes. It has no arithmetic of its own.

    Its parent takes those steps into its own plan. It is only called if it has a hook or a wrapper, and then
    runs the same steps as a plan of its own.
    """

    def lower(self, steps: Lowering, x: int, *arguments: Any) -> int:
        """Append this module's steps on the value `x`, and return the last one's value."""
        raise NotImplementedError

    def forward(self, x: Tensor, *arguments: Any) -> Tensor:
        """`[..., in]` to `[..., out]`. Any `arguments` are the tensors for `lower`, then the network's dtype.

        The result is what the parent's plan would hold at this place, so it is usually in at least float32.
        """
        *tensors, dtype = arguments or (torch.promote_types(x.dtype, torch.float32),)
        steps, flat = Lowering(x.shape[-1]), x.dim() == 2
        if not self.lower(steps, 0, *[steps.given(each) for each in tensors]):
            return x
        y = run(steps.finish(), x if flat else x.reshape(-1, x.shape[-1]), steps.pieces(), dtype, inner=True)
        return y if flat else y.reshape(*x.shape[:-1], y.shape[1])


def lower_child(
    steps: Lowering, child: Any, x: int, width: int = 0, arguments: Sequence[Any] | None = None
) -> int:
    """The steps of `child`, or else a call of it, with the arguments of `Lowering.call`."""
    if child is None:
        return x
    if not steps.can_inline(child, Lowerable.forward):
        return steps.call(child, x, width, arguments)
    steps.inlined.append(child)
    return child.lower(steps, x, *(arguments or ()))


def lower(network: Any, hooks: bool = False) -> Lowering:
    """The finished lowering of a whole network. Unless `hooks` is true, its modules' hooks are ignored.

    `backends.reference.plan.walk(found.plan, x, found.pieces(), x.dtype)` is then `network(x)`.
    """
    steps = Lowering(network.in_features, hooks)
    network.lower(steps, 0)
    return steps.finish()
