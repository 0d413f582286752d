"""`torch.optim.AdamW`'s update, without the regrouping at each step that doubles a small model's cost."""

from collections.abc import Iterable, Sequence
from typing import Any

import torch
from torch import Tensor

from .._torch import fused_adamw
from ..ops.backend import backend_name, load

# Far too small to move a weight, and far enough above the denormals to take 170 steps to reach them.
NEGLIGIBLE_MOMENT = 1e-30
BETA1, BETA2, EPSILON = 0.9, 0.999, 1e-8


def _laid_out_as(grad: Tensor, parameter: Tensor) -> Tensor:
    """PyTorch's kernel walks the memory of a weight, its gradient and its moments side by side."""
    return grad if grad.stride() == parameter.stride() else torch.empty_like(parameter).copy_(grad)


class AdamW:
    """Each parameter counts its own steps, so one whose first gradient comes late starts as any other."""

    def __init__(self, parameters: Iterable[Tensor], weight_decay: float) -> None:
        self.parameters = [each for each in parameters if each.requires_grad]
        if not self.parameters:
            raise ValueError("expected a model with trainable parameters, got none")
        self.weight_decay = weight_decay
        self.means = [torch.zeros_like(each) for each in self.parameters]
        self.squares = [torch.zeros_like(each) for each in self.parameters]
        self.counts = self.parameters[0].new_zeros(len(self.parameters), dtype=torch.float32)
        plain = all(each.is_cpu and type(each) is torch.nn.Parameter for each in self.parameters)
        self._native = plain and backend_name("cpu") == "native"
        self._through_torch: set[int] = set()

    def state_dict(self) -> dict[str, Tensor]:
        state = {"counts": self.counts}
        for name, moments in (("means", self.means), ("squares", self.squares)):
            state |= {f"{name}.{k}": moment for k, moment in enumerate(moments)}
        return state

    def step(self, learning_rate: float | Tensor, more: Sequence[Tensor | None] = ()) -> None:
        """Update the parameters that have gradients, and clear those. `more` has gradients to add to them."""
        grads = list(more) or [None] * len(self.parameters)
        for k, parameter in enumerate(self.parameters):
            if (grad := parameter.grad) is not None:
                other, parameter.grad = grads[k], None
                grads[k] = grad if other is None else grad + other
        if self._native:
            state = self.parameters, grads, self.means, self.squares, self.counts
            left = load("native").adamw(*state, learning_rate, self.weight_decay, BETA1, BETA2, EPSILON)
        else:
            left = [k for k, grad in enumerate(grads) if grad is not None]
        if left:
            self._step_in_torch(left, grads, learning_rate)

    @torch.no_grad()
    def _step_in_torch(self, chosen: list[int], grads: list[Any], learning_rate: float | Tensor) -> None:
        self._through_torch.update(chosen)
        if len(chosen) == len(self.parameters):
            self.counts += 1
        groups: dict[torch.dtype, list[tuple[Tensor, ...]]] = {}
        scattered = []
        for k in chosen:
            parameter, count = self.parameters[k], self.counts[k]
            if len(chosen) < len(self.parameters):
                count += 1
            # A view with gaps in its memory is updated through a copy.
            dense = parameter if parameter.stride() == self.means[k].stride() else parameter.clone()
            scattered += [] if dense is parameter else [(parameter, dense)]
            entry = dense, _laid_out_as(grads[k], dense), self.means[k], self.squares[k], count
            groups.setdefault(parameter.dtype, []).append(entry)
        settings = {"beta1": BETA1, "beta2": BETA2, "eps": EPSILON, "weight_decay": self.weight_decay}
        for group in groups.values():
            *state, counts = map(list, zip(*group, strict=True))
            fused_adamw(*state, [], counts, lr=learning_rate, amsgrad=False, maximize=False, **settings)
        for parameter, dense in scattered:
            parameter.copy_(dense)

    def drop_negligible_moments(self) -> None:
        """A spline's unused coefficients get no gradient, so their moments decay into slow denormals.

        The native kernel flushes those itself.
        """
        for k in self._through_torch:
            for moment in (self.means[k], self.squares[k]):
                torch.hardshrink(moment, NEGLIGIBLE_MOMENT, out=moment)
