"""Training a network without autograd, which for a small one costs more than the passes themselves."""

import functools
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from .._torch import has_gradient_hooks, runs_only
from ..nn import Network
from ..ops.backend import load
from ..plan import Lowering
from ..plan.cache import Answer, cached
from ..plan.route import count_batches
from .adamw import BETA1, BETA2, EPSILON, AdamW
from .losses import KnownLoss

# One native call does about this many multiplications by a weight, which takes some tens of milliseconds.
# Python then gets to see a Ctrl-C.
WORK_OF_A_CALL = 2**28


def _reads_only_its_arguments(loss: Any) -> bool:
    """Whether `loss` is PyTorch's or ours. A user's may write to the outputs, or differentiate them."""
    function = loss.func if isinstance(loss, functools.partial) else loss
    return str(getattr(function, "__module__", "")).startswith(("torch.nn.", "fckan_kernels."))


class DirectPasses:
    """Runs a network's plan on the CPU's kernels for an optimizer. It is valid until the model changes."""

    def __init__(self, steps: Lowering, answer: Answer, pieces: list[Tensor], optimizer: AdamW) -> None:
        self.steps, self.pieces, self.optimizer = steps, pieces, optimizer
        self.plan, self.kernels, self.dtype, _ = answer.call
        places: dict[int, list[int]] = {}
        for k, piece in enumerate(pieces):
            if piece.requires_grad:
                places.setdefault(id(piece), []).append(k)
        self.uses = [places.get(id(each), []) for each in optimizer.parameters]
        """For each of the optimizer's parameters, the pieces that it is. A shared weight is several."""

    @staticmethod
    def of(optimizer: AdamW, loss: Any, batch: Tensor) -> "DirectPasses | None":
        """The passes for batches of up to `batch`'s size, or `None` if they might differ from autograd's."""
        model: nn.Module = optimizer.model
        if not (isinstance(model, Network) and runs_only(model, Network.forward) and batch.is_cpu):
            return None
        if not _reads_only_its_arguments(loss) or any(map(has_gradient_hooks, optimizer.parameters)):
            return None
        (cache, stored), weight = cached(model), model._first_weight()
        if cache is None or not stored or cache.steps.recipes or batch.requires_grad:
            return None
        if batch.shape[1:] != (model.in_features,) or batch.dtype is not weight.dtype or not weight.is_cpu:
            return None
        pieces = cache.steps.pieces(stored)
        answer = cache.remember(batch, pieces, batch.dtype)
        return None if answer is None else DirectPasses(cache.steps, answer, pieces, optimizer)

    def forward(self, x: Tensor) -> Tensor:
        count_batches(self.steps)
        y, saved = self.kernels.forward(self.plan, x, self.pieces, self.dtype, True)
        self._last = x, saved
        return y

    def backward(self, grad_output: Tensor | None) -> list[Tensor | None]:
        """The gradient of each of the optimizer's parameters, from that of the last output."""
        if grad_output is None:
            return []
        needed = [False, *(piece.requires_grad for piece in self.pieces)]
        _, *found = self.kernels.backward(self.plan, grad_output, *self._last, self.pieces, needed)
        return [functools.reduce(torch.add, [found[k] for k in uses]) if uses else None for uses in self.uses]

    def can_train(self, loss: KnownLoss, targets: Tensor, weights: Tensor | None = None) -> bool:
        """Whether `train` serves these tables, so that no step needs Python."""
        optimizer, outputs = self.optimizer, self.plan.out_features
        if self.dtype.itemsize < 4 or not optimizer.is_native or self.kernels is not load("native").plan:
            return False
        for each in (*optimizer.parameters, *optimizer.means):
            if each.dtype is not self.dtype or not each.is_contiguous() or each.grad is not None:
                return False
        if any(each is not None and (each.requires_grad or not each.is_cpu) for each in (targets, weights)):
            return False
        if loss.name != "cross_entropy":
            return (targets.shape[1:], targets.dtype) == ((outputs,), self.dtype)
        return targets.dim() == 1 and targets.dtype is torch.int64

    def steps_of_a_call(self, batch_rows: int) -> int:
        return WORK_OF_A_CALL // (sum(piece.numel() for piece in self.pieces) * max(batch_rows, 32))

    def train(
        self,
        loss: KnownLoss,
        tables: Sequence[Tensor],
        order: Tensor | None,
        batch_rows: int,
        rates: Tensor,
        outputs: Tensor | None,
    ) -> float:
        """Take a step for each of `rates`. `backends.native.train` describes the arguments and the result."""
        optimizer = self.optimizer
        states = zip(self.uses, optimizer.means, optimizer.squares, optimizer.decays, strict=True)
        trained = [
            (uses, mean, square, k, decay) for k, (uses, mean, square, decay) in enumerate(states) if uses
        ]
        adamw = trained, optimizer.counts, (BETA1, BETA2, EPSILON)
        total = load("native").train(
            self.plan, self.pieces, tables, order, outputs, batch_rows, rates, loss, *adamw
        )
        count_batches(self.steps, len(rates))
        return total
