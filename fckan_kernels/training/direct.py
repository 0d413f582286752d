"""A network's two passes without autograd, which for a small one costs more than the passes themselves."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, mse_loss

from .._torch import has_gradient_hooks, has_hooks, is_called_plainly, profiling
from ..nn import Network
from ..plan.cache import planned


def _reads_only_its_arguments(loss: Any) -> bool:
    """A user's own loss may write to the outputs, or differentiate them by the model's weights."""
    function = loss.func if isinstance(loss, functools.partial) else loss
    return str(getattr(function, "__module__", "")).startswith(("torch.nn.", "fckan_kernels."))


def _squared_error_gradient(y: Tensor, targets: Tensor) -> Tensor:
    return torch.sub(y, targets).mul_(2 / y.numel())


def _cross_entropy_gradient(y: Tensor, labels: Tensor) -> Tensor:
    return y.softmax(1).sub_(torch.zeros_like(y).scatter_(1, labels[:, None], 1)).div_(y.shape[0])


class DirectPasses:
    """Runs a network's plan on the kernels, and hands back the gradients of `parameters` as a list."""

    def __init__(self, plan: Any, kernels: Any, tensors: list[Tensor], parameters: Sequence[Tensor]) -> None:
        self.plan, self.kernels, self.tensors = plan, kernels, tensors
        self.needed = [False, *(tensor.requires_grad for tensor in tensors)]
        uses = [[k for k, tensor in enumerate(tensors, 1) if tensor is each] for each in parameters]
        self.first_uses = [found[0] if found else 0 for found in uses]
        self.later_uses = [(n, k) for n, found in enumerate(uses) for k in found[1:]]

    @staticmethod
    def of(model: nn.Module, loss: Any, x: Tensor, parameters: Sequence[Tensor]) -> "DirectPasses | None":
        """`None` unless it gives what `model(x)` and autograd would, as the model now is."""
        plain = isinstance(model, Network) and type(model).forward is Network.forward
        if not (plain and is_called_plainly(model)) or has_hooks(model) or profiling():
            return None
        if not _reads_only_its_arguments(loss):
            return None
        found, tensors = planned(model)
        if not tensors or found.lowering.recipes or any(map(has_gradient_hooks, parameters)):
            return None
        weight = tensors[found.first_weight]
        if (x.shape[1:], x.dtype, x.device) != ((found.plan.in_features,), weight.dtype, weight.device):
            return None
        if x.requires_grad or not x.is_cpu or torch.is_autocast_enabled("cpu"):
            return None
        kernels = found.kernels(x, tensors, x.dtype)
        return None if kernels is None else DirectPasses(found.plan, kernels, tensors, parameters)

    def known_gradient(
        self, loss: Any, dtype: torch.dtype, targets: Tensor
    ) -> Callable[[Tensor, Tensor], Tensor] | None:
        """From a batch's outputs and targets to the gradient of `loss`, if that takes no autograd."""
        outputs = self.plan.out_features
        if targets.requires_grad or dtype.itemsize < 4 or not targets.is_cpu:
            return None
        if loss is mse_loss and (targets.shape[1:], targets.dtype) == ((outputs,), dtype):
            return _squared_error_gradient
        labels = loss is cross_entropy and targets.dim() == 1 and targets.dtype is torch.int64
        return _cross_entropy_gradient if labels and 0 <= targets.min() <= targets.max() < outputs else None

    def forward(self, x: Tensor) -> Tensor:
        y, saved = self.kernels.forward(self.plan, x, self.tensors, x.dtype, True)
        self._last = x, saved
        return y

    def backward(self, grad_output: Tensor | None) -> list[Tensor | None]:
        """The gradients that follow from the last output's."""
        if grad_output is None:
            return []
        found = self.kernels.backward(self.plan, grad_output, *self._last, self.tensors, self.needed)
        grads = [found[k] for k in self.first_uses]
        for n, k in self.later_uses:
            if found[k] is not None:
                grads[n] += found[k]
        return grads
