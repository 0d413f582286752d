"""A network's two passes without autograd, which for a small one costs more than the passes themselves."""

import functools
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from .._torch import has_gradient_hooks, has_hooks, is_called_plainly, profiling
from ..nn import Network
from ..nn.plan import planned


def _reads_only_its_arguments(loss: Any) -> bool:
    """A user's own loss may write to the outputs, or differentiate them by the model's weights."""
    function = loss.func if isinstance(loss, functools.partial) else loss
    return str(getattr(function, "__module__", "")).startswith(("torch.nn.", "fckan_kernels."))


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

    def forward(self, x: Tensor) -> Tensor:
        """The output. It is a leaf, so a loss's backward pass ends there."""
        y, saved = self.kernels.forward(self.plan, x, self.tensors, x.dtype, True)
        self._last = x, y.requires_grad_(), saved
        return y

    def backward(self) -> list[Tensor | None]:
        """The gradients that follow from the one that the last output now has."""
        x, y, saved = self._last
        if y.grad is None:
            return []
        found = self.kernels.backward(self.plan, y.grad, x, saved, self.tensors, self.needed)
        grads = [found[k] for k in self.first_uses]
        for n, k in self.later_uses:
            if found[k] is not None:
                grads[n] += found[k]
        return grads
