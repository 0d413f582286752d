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

BEST = {
    "digits": Recipe(),
    "mnist": Recipe(augment=Augment(jitter=0.15, shift=2)),
    "fashion-mnist": Recipe(augment=Augment(shift=1, share=0.5)),
}
BEST_FOR_BASELINES = {data: {"matched_mlp": BEST[data], "spline_mlp": BEST[data]} for data in BEST}

_OPTIMIZERS = (
    (64, 3e-3, 0.01),
    (128, 3e-3, 0.01),
    (128, 1e-2, 0.01),
    (128, 3e-3, 0.1),
    (128, 1e-2, 0.1),
    (128, 1.5e-3, 0.2),
)
_AUGMENTS = {
    "mnist": (
        Augment(0.15, 2),
        Augment(0.15, 1),
        Augment(0.1, 1, 1.0),
        Augment(0.15, 1, 1.5),
        Augment(0.1, 1, 2.0, 0.8),
    ),
    "fashion-mnist": (
        Augment(shift=1, share=0.5),
        Augment(shift=1),
        Augment(shift=1, share=0.5, erase=8),
        Augment(shift=1, share=0.5, flip=0.25),
        Augment(0.05, 1, 0.5, 0.5),
    ),
}
CANDIDATES = {
    data: (
        *(Recipe(*each, augment=first) for each in _OPTIMIZERS),
        *(Recipe(128, augment=each) for each in others),
    )
    for data, (first, *others) in _AUGMENTS.items()
}
