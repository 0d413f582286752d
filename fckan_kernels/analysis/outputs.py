"""What a model gave before it was changed: how far it has moved, and training it back."""

import itertools
import math
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor, nn

from .._torch import tree_leaves
from ..nn.network import Network
from ..training.arguments import require_finite
from .probe import evaluating

POLISH_STEPS = 60
POLISH_ROWS = 2048
# Outputs below this are only the tails of curves that have vanished.
NOTHING = 1e-20


def _flat(output: Any) -> Tensor:
    """Every floating-point value that a model returned, in at least float32."""
    leaves = [leaf for leaf in tree_leaves(output) if isinstance(leaf, Tensor) and leaf.is_floating_point()]
    if not leaves:
        raise TypeError(f"expected the model to return floating-point tensors, got {type(output).__name__}")
    return _wide(torch.cat([leaf.flatten() for leaf in leaves]))


def _wide(tensor: Tensor) -> Tensor:
    return tensor.float() if tensor.is_floating_point() and tensor.dtype.itemsize < 4 else tensor


class Outputs:
    """The `output` that a model gave on `x`."""

    def __init__(self, x: Tensor, output: Any) -> None:
        self.x, self.values = x.detach(), _flat(output)
        require_finite(self.values, "the model's output on x")
        self.largest = max(float(self.values.abs().max()), NOTHING)

    @torch.no_grad()
    def errors(self, model: nn.Module) -> Tensor:
        """The change in each value, as a share of the largest."""
        with evaluating(model):
            return ((_flat(model(self.x)) - self.values) / self.largest).abs().nan_to_num(math.inf, math.inf)

    def change(self, model: nn.Module) -> float:
        return float(self.errors(model).max())

    def _batch(self, model: nn.Module) -> tuple[Tensor, Tensor]:
        """The worst rows and a spread of the others, or all of `x` where rows mean nothing."""
        if not isinstance(model, Network) or self.x.numel() <= POLISH_ROWS * model.in_features:
            return self.x, self.values
        x, values = self.x.reshape(-1, model.in_features), self.values.view(-1, model.out_features)
        worst = self.errors(model).view_as(values).amax(1).topk(POLISH_ROWS // 4).indices
        rows = torch.cat([worst, torch.linspace(0, len(x) - 1, 3 * POLISH_ROWS // 4).to(worst)])
        return x[rows], values[rows].flatten()

    def polish(self, model: nn.Module, parameters: Iterable[Tensor], power: int) -> None:
        """Lower the `power`-norm of the errors by L-BFGS on `parameters`, or leave them as they are."""
        before, chosen = self.errors(model).double().norm(power), set(parameters)
        if not chosen or not 0 < before < math.inf:
            return
        x, values = self._batch(model)
        tensors = dict(itertools.chain(model.named_parameters(), model.named_buffers()))
        state = {name: _wide(tensor.detach()) for name, tensor in tensors.items()}
        trained = {name: state[name].clone().requires_grad_() for name in tensors if tensors[name] in chosen}
        x, unit = _wide(x).clone(), self.largest * float(before) / len(self.values) ** (1 / power)
        optimizer = torch.optim.LBFGS(
            list(trained.values()), max_iter=POLISH_STEPS, history_size=20, line_search_fn="strong_wolfe"
        )

        def loss() -> Tensor:
            optimizer.zero_grad()
            errors = (_flat(torch.func.functional_call(model, state | trained, x)) - values) / unit
            # The logarithm keeps the gradient's size, on which L-BFGS stops, as the error falls.
            value = torch.log(errors.double().pow(power).mean() + 1e-12)
            value.backward()
            return value.detach()

        with evaluating(model):
            optimizer.step(loss)
        with torch.no_grad():
            saved = {name: tensors[name].clone() for name in trained}
            for name in trained:
                tensors[name].copy_(trained[name])
            if not self.errors(model).double().norm(power) < before:
                for name in saved:
                    tensors[name].copy_(saved[name])
