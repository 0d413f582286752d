"""The models and figures of the FC-KAN paper (Ta et al., arXiv:2409.01763)."""

from itertools import combinations
from typing import NamedTuple

from .settings import Model


class Reported(NamedTuple):
    """Means of five runs, in per cent; `error` is the standard error of `test`, the best epoch's accuracy."""

    train: float
    test: float
    error: float
    f1: float
    seconds: float


def _fc_kan(functions: tuple[str, ...] = ("dog", "bs"), combine: str = "quadratic") -> Model:
    return Model("fc_kan", functions, combine)


_SHORT = {"dog": "DoG", "bs": "BS", "rbf": "RBF", "base": "BASE"}
HEADLINE = "FC-KAN (DoG+BS)"
PAIRS = {f"FC-KAN ({_SHORT[a]}+{_SHORT[b]})": _fc_kan((a, b)) for a, b in combinations(_SHORT, 2)}
OTHERS = {
    "BSRBF-KAN": Model("bsrbf_kan"),
    "FastKAN": Model("fast_kan"),
    "FasterKAN": Model("faster_kan"),
    "EfficientKAN": Model("efficient_kan"),
    "MLP": Model("mlp"),
}
KINDS = OTHERS | {HEADLINE: PAIRS[HEADLINE]}
PARAMETERS = dict(zip(KINDS, (459_040, 459_114, 408_224, 508_160, 52_512, 560_820), strict=True))
SUBSETS = (0.01, 0.05, 0.1)

# Each row is MNIST's figures, then Fashion-MNIST's.
_TABLE_2 = {
    "BSRBF-KAN": ((100.00, 97.59, 0.02, 97.56, 211.50), (99.34, 89.38, 0.06, 89.36, 276.75)),
    "FastKAN": ((99.98, 97.47, 0.05, 97.43, 164.47), (98.25, 89.40, 0.08, 89.35, 208.68)),
    "FasterKAN": ((98.72, 97.69, 0.04, 97.66, 161.88), (94.41, 89.31, 0.03, 89.25, 220.70)),
    "EfficientKAN": ((99.40, 97.34, 0.05, 97.30, 184.50), (94.81, 88.98, 0.07, 88.91, 247.85)),
    "MLP": ((99.82, 97.74, 0.07, 97.71, 146.58), (94.14, 88.94, 0.05, 88.88, 200.28)),
    "FC-KAN (DoG+BS)": ((100.00, 97.91, 0.05, 97.88, 263.29), (99.54, 89.99, 0.09, 89.93, 369.20)),
    "FC-KAN (DoG+RBF)": ((100.00, 97.76, 0.04, 97.73, 225.23), (99.82, 89.86, 0.12, 89.81, 309.81)),
    "FC-KAN (DoG+BASE)": ((99.82, 97.76, 0.02, 97.73, 213.87), (95.36, 89.57, 0.07, 89.49, 300.13)),
    "FC-KAN (BS+RBF)": ((99.99, 97.53, 0.04, 97.49, 233.89), (99.60, 89.45, 0.10, 89.43, 330.82)),
    "FC-KAN (BS+BASE)": ((100.00, 97.93, 0.05, 97.91, 238.94), (99.73, 89.90, 0.09, 89.85, 326.57)),
    "FC-KAN (RBF+BASE)": ((100.00, 97.85, 0.03, 97.82, 193.71), (99.79, 89.69, 0.03, 89.65, 277.13)),
}
_TABLE_3 = {
    "sum": ((100.00, 97.61, 0.04, 97.58, 247.12), (99.39, 89.56, 0.07, 89.55, 346.21)),
    "product": ((100.00, 97.59, 0.07, 97.56, 247.50), (99.50, 89.95, 0.08, 89.90, 345.85)),
    "sum_product": ((100.00, 97.73, 0.04, 97.70, 244.95), (99.56, 89.89, 0.13, 89.84, 349.40)),
    "quadratic": _TABLE_2[HEADLINE],
    "cubic": ((100.00, 97.68, 0.05, 97.65, 266.46), (99.40, 89.69, 0.10, 89.67, 367.83)),
    "concat": ((99.64, 97.20, 0.02, 97.16, 250.03), (95.27, 89.09, 0.04, 89.01, 345.35)),
    "concat_linear": ((100.00, 97.60, 0.04, 97.56, 253.88), (99.53, 89.40, 0.06, 89.37, 358.16)),
    "min": ((99.92, 97.23, 0.04, 97.20, 253.21), (98.13, 89.37, 0.06, 89.33, 351.53)),
    "max": ((99.97, 97.30, 0.05, 97.26, 249.56), (97.47, 89.34, 0.06, 89.28, 353.33)),
    "mean": ((100.00, 97.44, 0.02, 97.40, 255.40), (99.09, 89.54, 0.06, 89.51, 354.74)),
}
COMBINERS = {name: _fc_kan(combine=name) for name in _TABLE_3}
DATA = ("mnist", "fashion-mnist")


def reported(label: str, data: str) -> Reported:
    """A row of Table 2 or Table 3."""
    return Reported(*(_TABLE_2 | _TABLE_3)[label][DATA.index(data)])
