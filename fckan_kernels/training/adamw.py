"""PyTorch's fused AdamW kernel, without the optimizer class around it.

That class counts steps for each parameter and regroups them at every step, which costs a small model about
as much as the update does.
"""

from collections.abc import Iterable

import torch
from torch import Tensor

# Far too small to move a weight, and far enough above the denormals to take 170 steps to reach them.
NEGLIGIBLE_MOMENT = 1e-30


class AdamW:
    def __init__(self, parameters: Iterable[Tensor], weight_decay: float) -> None:
        self.parameters = [each for each in parameters if each.requires_grad]
        if not self.parameters:
            raise ValueError("expected a model with trainable parameters, got none")
        self.moments = [(torch.zeros_like(each), torch.zeros_like(each)) for each in self.parameters]
        self._count = self.parameters[0].new_zeros((), dtype=torch.float32)
        self._settings = {"beta1": 0.9, "beta2": 0.999, "eps": 1e-8, "weight_decay": weight_decay}

    @torch.no_grad()
    def step(self, learning_rate: float | Tensor) -> None:
        """Update the parameters that have gradients, and clear those."""
        self._count += 1
        by_dtype: dict[torch.dtype, list[tuple[Tensor, ...]]] = {}
        for parameter, moments in zip(self.parameters, self.moments, strict=True):
            if (grad := parameter.grad) is not None:
                by_dtype.setdefault(parameter.dtype, []).append((parameter, grad, *moments))
                parameter.grad = None
        for group in by_dtype.values():
            tensors = (*zip(*group, strict=True), [], [self._count] * len(group))
            torch._fused_adamw_(*tensors, lr=learning_rate, amsgrad=False, maximize=False, **self._settings)  # type: ignore[call-overload]

    def drop_negligible_moments(self) -> None:
        """A spline's unused coefficients get no gradient, so their moments decay into slow denormals."""
        for pair in self.moments:
            for moment in pair:
                torch.hardshrink(moment, NEGLIGIBLE_MOMENT, out=moment)
