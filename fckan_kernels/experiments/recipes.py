"""How to train: the paper's protocol, and the best that a search on validation data found."""

from dataclasses import dataclass

from .augment import Augment

EPOCHS = {"digits": 30, "mnist": 25, "fashion-mnist": 35}


@dataclass(frozen=True)
class Recipe:
    batch_size: int = 64
    learning_rate: float = 3e-3
    weight_decay: float = 0.01
    schedule: str = "one_cycle"
    shuffle: bool = True
    label_smoothing: float = 0.1
    augment: Augment | None = None

    def describe(self) -> str:
        """The settings that the search varies."""
        augment = vars(self.augment or Augment())
        parts = {"batch": self.batch_size, "rate": self.learning_rate, "decay": self.weight_decay}
        parts["smoothing"] = self.label_smoothing
        parts |= {name: value for name, value in augment.items() if value != getattr(Augment, name)}
        return ", ".join(f"{name} {value:g}" for name, value in parts.items())


PAPER = Recipe(
    learning_rate=1e-3, weight_decay=1e-4, schedule="exponential", shuffle=False, label_smoothing=0
)

# What was tried for each family of models: a first round, then five more around what did best in it.
_OPTIMIZERS = ((64, 3e-3, 0.01), (128, 3e-3, 0.1), (128, 6e-3, 0.05), (128, 1e-2, 0.02), (128, 1e-2, 0.1))
_MNIST = (
    *(Recipe(*each, augment=Augment(0.15, 2)) for each in _OPTIMIZERS),
    Recipe(128, 6e-3, 0.05, augment=Augment(0.15, 1)),
    Recipe(128, 6e-3, 0.05, augment=Augment(0.1, 1, 1.0)),
    Recipe(128, 6e-3, 0.05, augment=Augment(0.15, 1, 1.5)),
    Recipe(128, 6e-3, 0.05, augment=Augment(0.1, 1, 2.0, 0.8)),
    _MILD_WARP := Recipe(64, 3e-3, 0.01, augment=Augment(0.1, 1, 0.7)),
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
    _MIRRORED := Recipe(128, 3e-3, 0.03, augment=Augment(0.05, 1, 0.5, 0.5, flip=0.25)),
    Recipe(128, 3e-3, 0.03, label_smoothing=0.2, augment=Augment(0.05, 1, 0.5, 0.5)),
)
CANDIDATES = {"mnist": _MNIST, "fashion-mnist": _FASHION}

# The winners in results/search.md. The digits were not searched.
BEST = {"digits": Recipe(), "mnist": _MILD_WARP, "fashion-mnist": _MIRRORED}
BEST_FOR_BASELINES = {
    "mnist": {"matched_mlp": _MILD_WARP, "spline_mlp": _LESS_SMOOTHING},
    "fashion-mnist": {"matched_mlp": _LOW_RATE, "spline_mlp": _LOW_RATE},
}
