"""Which parameters weight decay may shrink."""

import math
import re
from typing import Any

from torch import nn

from .block import Block
from .stage import Stage
from .term import Term

# Of the modules whose other parameters have two dimensions too: scales, shifts and factors that start at 1.
_WEIGHTS: dict[type[nn.Module], tuple[str, ...]] = {
    Term: ("weight", "base_weight"),
    Stage: ("mixing",),
    Block: (),
}
# What pruning, weight norm and parametrizations make of a parameter's name.
_RENAMED = re.compile(r"(?:parametrizations\.(\w+)\.original\d*|(\w+?)(?:_orig|_[gv])?)")


def _own_verdicts(model: nn.Module) -> dict[nn.Parameter, bool]:
    verdicts = {}
    for module in model.modules():
        for kind in (kind for kind in _WEIGHTS if isinstance(module, kind)):
            for name, parameter in module.named_parameters():
                if match := _RENAMED.fullmatch(name):
                    verdicts[parameter] = (match[1] or match[2]) in _WEIGHTS[kind]
    return verdicts


def param_groups(model: nn.Module, weight_decay: float = 0.01) -> list[dict[str, Any]]:
    """Two groups for any optimizer: the weights of `model` with `weight_decay`, and the rest with none.

    The rest are wavelets' scales and translations, edges' scalers, combiners' coefficients, learned grids and
    fixed edges, and in any module whatever has fewer than two dimensions, such as biases and norms. Frozen
    parameters are left out.

    Example:
        >>> import torch
        >>> from fckan_kernels import FCKANLayer
        >>> model = nn.Sequential(nn.Linear(8, 4), FCKANLayer(4, 2))
        >>> optimizer = torch.optim.AdamW(param_groups(model, weight_decay=0.1), lr=1e-3)
        >>> [(len(group["params"]), group["weight_decay"]) for group in optimizer.param_groups]
        [(4, 0.1), (5, 0.0)]
    """
    if not isinstance(model, nn.Module):
        raise TypeError(f"expected a module, not its parameters, got {type(model).__name__}")
    if not 0 <= weight_decay < math.inf:
        raise ValueError(f"expected weight_decay to be finite and at least 0, got {weight_decay!r}")
    verdicts = _own_verdicts(model)
    groups: dict[bool, list[nn.Parameter]] = {True: [], False: []}
    for parameter in model.parameters():
        if parameter.requires_grad:
            groups[verdicts.get(parameter, parameter.dim() >= 2)].append(parameter)
    return [
        {"params": groups[True], "weight_decay": weight_decay},
        {"params": groups[False], "weight_decay": 0.0},
    ]
