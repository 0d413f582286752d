"""Everything that decides a run's result."""

import dataclasses
from dataclasses import dataclass
from typing import Any

from ..models import PRESETS, preset
from ..nn import FCKAN, Network
from ..nn.spec import one_of
from .data import CLASSES
from .recipes import BEST, EPOCHS, PAPER, Recipe

HIDDEN = (64,)


@dataclass(frozen=True)
class Model:
    """A preset's name, or `FCKAN` for our own network, at widths (pixels, *hidden, classes)."""

    name: str
    functions: tuple[str, ...] | None = None
    combine: str | None = None
    combine_at: str | None = None
    learn_grid: bool | None = None
    hidden: tuple[int, ...] = HIDDEN

    def build(self, pixels: int, classes: int = CLASSES) -> Network:
        options: dict[str, Any] = {key: value for key, value in vars(self).items() if value is not None}
        name, widths = options.pop("name"), list(options.pop("hidden"))
        # The user may have given all the widths, and not only the hidden ones.
        if len(widths) < 3 or (widths[0], widths[-1]) != (pixels, classes):
            widths = [pixels, *widths, classes]
        if name == "wav_kan" and self.functions:
            (options["wavelet"],) = options.pop("functions")
        # `base=False` gives FCKAN as many parameters as the paper's network, plus 0.3 % for norms and biases.
        return (
            FCKAN(widths, norm="layer", base=False, **options)
            if name == "FCKAN"
            else preset(name, widths, **options)
        )


@dataclass(frozen=True)
class Settings:
    data: str
    model: Model
    recipe: Recipe
    epochs: int
    seed: int = 0
    fraction: float = 1.0
    """Train on only this first part of the training set."""
    validation: bool = False
    """Hold out part of the training set and score on that, never on the test set."""
    timed_on: str | None = None
    """Set on a run that is only made to be timed: the hardware, which it must not share."""

    def to_json(self) -> dict[str, Any]:
        """The key of a run in the ledger. Widths are left out if they are the paper's."""
        fields = dataclasses.asdict(self)
        if self.model.hidden == HIDDEN:
            del fields["model"]["hidden"]
        return fields


def choose(
    data: str = "digits",
    model: str = "fc_kan",
    recipe: str = "best",
    *,
    functions: tuple[str, ...] | None = None,
    combine: str | None = None,
    widths: tuple[int, ...] = HIDDEN,
    rate: float | None = None,
    batch: int | None = None,
    epochs: int | None = None,
    seed: int = 0,
) -> Settings:
    """The settings that `fckan train` means by its arguments. Other data is trained as the digits are."""
    one_of("the model", model, PRESETS)
    one_of("the recipe", recipe, ("best", "paper"))
    if combine is not None and model != "fc_kan":
        raise ValueError(f"expected --combine only with --model fc_kan, got it with {model}")
    if functions is not None and model != "fc_kan" and (model, len(functions)) != ("wav_kan", 1):
        raise ValueError(
            f"expected --functions only with fc_kan, or one wavelet with wav_kan, not with {model}"
        )
    name = "FCKAN" if (model, recipe) == ("fc_kan", "best") else model
    like = data if data in BEST else "digits"
    chosen = PAPER if recipe == "paper" else BEST[like]
    chosen = dataclasses.replace(
        chosen,
        learning_rate=chosen.learning_rate if rate is None else rate,
        batch_size=batch or chosen.batch_size,
    )
    return Settings(
        data, Model(name, functions, combine, hidden=widths), chosen, epochs or EPOCHS[like], seed
    )
