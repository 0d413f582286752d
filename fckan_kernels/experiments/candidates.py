"""The recipes that `fckan reproduce search` tries, and those that won for the MLPs."""

from .augment import Augment
from .recipes import BEST, Recipe

# What was tried for each family of models: a first round, then five more around what did best in it.
_OPTIMIZERS = ((64, 3e-3, 0.01), (128, 3e-3, 0.1), (128, 6e-3, 0.05), (128, 1e-2, 0.02), (128, 1e-2, 0.1))
_MNIST = (
    *(Recipe(*each, augment=Augment(0.15, 2)) for each in _OPTIMIZERS),
    Recipe(128, 6e-3, 0.05, augment=Augment(0.15, 1)),
    Recipe(128, 6e-3, 0.05, augment=Augment(0.1, 1, 1.0)),
    Recipe(128, 6e-3, 0.05, augment=Augment(0.15, 1, 1.5)),
    Recipe(128, 6e-3, 0.05, augment=Augment(0.1, 1, 2.0, 0.8)),
    BEST["mnist"],
    Recipe(128, 6e-3, 0.01, augment=Augment(0.1, 1, 0.7)),
    Recipe(128, 6e-3, 0.01, augment=Augment(0.12, 1)),
    _LESS_SMOOTHING := Recipe(128, 6e-3, 0.01, label_smoothing=0.03, augment=Augment(0.1, 1, 1.0)),
    Recipe(128, 3e-3, 0.01, augment=Augment(0.1, 1, 1.0)),
)
_FASHION = (
    *(Recipe(*each, augment=Augment(shift=1, share=0.5)) for each in _OPTIMIZERS),
    Recipe(128, 6e-3, 0.05, augment=Augment(shift=1)),
    Recipe(128, 6e-3, 0.05, augment=Augment(shift=1, share=0.5, erase=8)),
    Recipe(128, 6e-3, 0.05, augment=Augment(shift=1, share=0.5, flip=0.25)),
    Recipe(128, 6e-3, 0.05, augment=Augment(0.05, 1, 0.5, 0.5)),
    _LOW_RATE := Recipe(64, 2e-3, 0.05, augment=Augment(0.05, 1, 0.5, 0.5)),
    Recipe(128, 3e-3, 0.03, augment=Augment(0.05, 1, 0.5, 0.35)),
    Recipe(128, 3e-3, 0.03, augment=Augment(0.04, 0, 0.5)),
    BEST["fashion-mnist"],
    Recipe(128, 3e-3, 0.03, label_smoothing=0.2, augment=Augment(0.05, 1, 0.5, 0.5)),
)
CANDIDATES = {"mnist": _MNIST, "fashion-mnist": _FASHION}

BEST_FOR_BASELINES = {
    "mnist": {"matched_mlp": BEST["mnist"], "spline_mlp": _LESS_SMOOTHING},
    "fashion-mnist": {"matched_mlp": _LOW_RATE, "spline_mlp": _LOW_RATE},
}


def describe(recipe: Recipe) -> str:
    """The settings that the search varies."""
    augment = vars(recipe.augment or Augment())
    parts = {"batch": recipe.batch_size, "rate": recipe.learning_rate, "decay": recipe.weight_decay}
    parts["smoothing"] = recipe.label_smoothing
    parts |= {name: value for name, value in augment.items() if value != getattr(Augment, name)}
    return ", ".join(f"{name} {value:g}" for name, value in parts.items())
