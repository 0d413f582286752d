"""Other libraries' layers, and `nn.Linear` for scale. `pip install -e ".[peers]"` brings pykan and inkan."""

import importlib.util
import itertools

import torch
from torch import nn

from fckan_kernels.functions import BSpline, resolve

from .rivals import HIGH, LOW
from .workloads import Workload, laplacian_loss


class _Pykan(nn.Module):
    """pykan's layer alone, without the bookkeeping that its networks add."""

    def __init__(self, in_features: int, out_features: int, grid_size: int) -> None:
        from kan import KANLayer

        super().__init__()
        self.layer = KANLayer(in_features, out_features, num=grid_size, grid_range=[LOW, HIGH])
        # Its grid and mask are parameters that are not trained.
        for name, frozen in list(self.layer.named_parameters()):
            if not frozen.requires_grad:
                delattr(self.layer, name)
                self.layer.register_buffer(name, frozen.data)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.layer(x)[0]


def peers(workload: Workload) -> dict[str, nn.Module]:
    """The models of the installed peers that can do this work."""
    pairs = list(itertools.pairwise(workload.widths))
    found: dict[str, nn.Module] = {}
    if workload.run is not laplacian_loss:
        found["Linear"] = nn.Sequential(*(nn.Linear(*pair, dtype=workload.dtype) for pair in pairs))
    function = workload.function and resolve(workload.function)
    if not isinstance(function, BSpline) or function.uneven or workload.dtype is not torch.float32:
        return found
    size = function.largest_size
    if importlib.util.find_spec("inkan"):
        from inkan import KANLayer

        options = {
            "grid_size": size,
            "grid_range": (LOW, HIGH),
            "compile_basis": workload.run is not laplacian_loss,
        }
        found["inkan"] = nn.Sequential(*(KANLayer(*pair, **options) for pair in pairs))
    # pykan holds several [batch, in, out] tensors, and takes seconds a step beyond this.
    if importlib.util.find_spec("kan") and workload.batch * max(i * o for i, o in pairs) < 2e7:
        found["pykan"] = nn.Sequential(*(_Pykan(*pair, size) for pair in pairs))
    return found
