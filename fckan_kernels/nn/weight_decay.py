"""Which parameters weight decay may shrink."""

import math
import re
from typing import Any

from torch import nn

from .activation import RationalActivation
from .block import Block
from .stage import Stage
from .term import Term

# The parameters that are weights in each of these modules. Their other parameters, such as a wavelet's
# scales, can have two dimensions as well, so the number of dimensions does not tell them apart.
_WEIGHTS: dict[type[nn.Module], tuple[str, ...]] = {
    Term: ("weight", "base_weight"),
    Stage: ("mixing",),
    Block: (),
    RationalActivation: (),
}
# Finds a parameter's own name in the one that pruning, weight norm or a parametrization gave it.
_RENAMED = re.compile(r"(?:parametrizations\.(\w+)\.original\d*|(\w+?)(?:_orig|_[gv])?)")


def decayed_parameters(model: nn.Module) -> set[nn.Parameter]:
    """The parameters of `model` that are weights, frozen or not."""
    is_weight = {parameter: parameter.dim() >= 2 for parameter in model.parameters()}
    for module in model.modules():
        for kind in (kind for kind in _WEIGHTS if isinstance(module, kind)):
            for name, parameter in module.named_parameters():
                if match := _RENAMED.fullmatch(name):
                    is_weight[parameter] = (match[1] or match[2]) in _WEIGHTS[kind]
    return {parameter for parameter, decays in is_weight.items() if decays}


def param_groups(model: nn.Module, weight_decay: float = 0.01) -> list[dict[str, Any]]:
    """Two groups for any optimizer: the weights of `model` with `weight_decay`, and the rest with none.

    The rest are wavelets' scales and translations, edges' scalers, the coefficients of combiners and of
    rational curves, learned grids and fixed edges, and in any module whatever has fewer than two dimensions,
    such as biases and norms. Frozen parameters are left out.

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
    decayed = decayed_parameters(model)
    trainable = [parameter for parameter in model.parameters() if parameter.requires_grad]
    return [
        {"params": [each for each in trainable if each in decayed], "weight_decay": weight_decay},
        {"params": [each for each in trainable if each not in decayed], "weight_decay": 0.0},
    ]
