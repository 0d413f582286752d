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


PAPER = Recipe(
    learning_rate=1e-3, weight_decay=1e-4, schedule="exponential", shuffle=False, label_smoothing=0
)

# The winners in results/search.md. The digits were not searched.
BEST = {
    "digits": Recipe(),
    "mnist": Recipe(64, 3e-3, 0.01, augment=Augment(0.1, 1, 0.7)),
    "fashion-mnist": Recipe(128, 3e-3, 0.03, augment=Augment(0.05, 1, 0.5, 0.5, flip=0.25)),
}
