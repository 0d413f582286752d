"""One front end for each operator: the choice of backend, autograd and registration with PyTorch."""

from .activation import add_curves
from .backend import BACKENDS, backend_name, use_backend
from .combine import combine
from .contraction import contract
from .dispatch import prepare, transformed
from .edge_sum import edge_sum
from .norm import layer_norm
from .rational import rational

__all__ = [
    "BACKENDS",
    "add_curves",
    "backend_name",
    "combine",
    "contract",
    "edge_sum",
    "layer_norm",
    "prepare",
    "rational",
    "transformed",
    "use_backend",
]
