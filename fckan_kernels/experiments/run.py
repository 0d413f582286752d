"""One image classifier being trained, and the record of how it went."""

import functools
import math
import platform
import re
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from ..ops.backend import backend_name
from ..training.loop import Trainer, predict, seeded
from .data import CLASSES, Images
from .settings import Settings

Record = dict[str, Any]


def hardware(device: torch.device) -> str:
    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    info = Path("/proc/cpuinfo")
    named = re.search(r"model name\s*: (.*)", info.read_text()) if info.exists() else None
    threads = torch.get_num_threads()
    return f"{named[1] if named else platform.machine()}, {threads} thread{'s' * (threads > 1)}"


def scores(predicted: Tensor, labels: Tensor, classes: int = CLASSES) -> Record:
    """Accuracy, macro F1 and each class's mistakes. `concat` can predict classes that do not exist."""
    from sklearn import metrics

    pair, known = (labels.numpy(), predicted.numpy()), list(range(classes))
    by_class = metrics.multilabel_confusion_matrix(*pair, labels=known)
    return {
        "test_accuracy": float(metrics.accuracy_score(*pair)),
        "f1": float(metrics.f1_score(*pair, labels=known, average="macro", zero_division=math.nan)),
        "errors_by_class": by_class[:, 1, 0].tolist(),
    }


def _is_right(outputs: Tensor, labels: Tensor) -> Tensor:
    return outputs.argmax(1) == labels


class Run:
    """`images` are on the device to train on. If the run `shares` that device, it is not timed."""

    def __init__(self, settings: Settings, images: Images, *, shares: bool = False) -> None:
        self.settings, self._shares = settings, shares
        recipe, self.device = settings.recipe, images.train_x.device
        self._images = images = (images.for_validation() if settings.validation else images).first(
            settings.fraction
        )
        with seeded(settings.seed):
            self.model = settings.model.build(images.train_x.shape[1], images.classes).to(self.device)
        self.trainer = Trainer(
            self.model,
            images.train_x,
            images.train_y,
            functools.partial(cross_entropy, label_smoothing=recipe.label_smoothing),
            epochs=settings.epochs,
            batch_size=recipe.batch_size,
            learning_rate=recipe.learning_rate,
            weight_decay=recipe.weight_decay,
            decay_all=True,  # the paper does, and our recipes were tuned and measured that way
            schedule=recipe.schedule,
            shuffle=recipe.shuffle,
            augment=recipe.augment,
            metric=_is_right,
            seed=settings.seed,
        )
        self._history: list[Record] = []
        # Finished epochs stay on the device until `record`, since reading them would wait for it.
        self._unread: list[tuple[Tensor, Tensor, Record]] = []

    def epoch(self) -> Iterator[int]:
        """Train for an epoch, yielding as `Trainer.chunks` does, then test."""
        start, steps_before = time.perf_counter(), self.trainer.step_seconds
        yield from self.trainer.chunks()
        outputs = predict(self.model, self._images.test_x)
        means = torch.cat([self.trainer.means(), cross_entropy(outputs, self._images.test_y)[None]])
        predicted, times = outputs.argmax(1), {}
        if not self._shares:
            means = means.cpu()
            times["seconds"] = time.perf_counter() - start
            if self.device.type == "cpu":
                times["step_seconds"] = self.trainer.step_seconds - steps_before
        self._unread.append((means, predicted, times))

    def all_epochs(self) -> Iterator[int]:
        for _ in range(self.settings.epochs):
            yield from self.epoch()

    def state_dict(self) -> Record:
        """All that is needed to go on from the last finished epoch."""
        self._read()
        return {
            "model": self.model.state_dict(),
            "trainer": self.trainer.state_dict(),
            "history": self._history,
        }

    def load_state_dict(self, state: Record) -> None:
        self.model.load_state_dict(state["model"])
        self.trainer.load_state_dict(state["trainer"])
        self._history = list(state["history"])

    def _read(self) -> None:
        labels = self._images.test_y.cpu()
        for means, predicted, times in self._unread:
            named = zip(("train_loss", "train_accuracy", "test_loss"), means.tolist(), strict=True)
            self._history.append(dict(named) | scores(predicted.cpu(), labels, self._images.classes) | times)
        self._unread.clear()

    def record(self) -> Record:
        """The finished epochs, as JSON. The `test_accuracy` at the top is the last one's."""
        self._read()
        last, best = self._history[-1], max(self._history, key=lambda epoch: epoch["test_accuracy"])
        curves = [name for name in last if name != "errors_by_class" and name in self._history[0]]
        return {
            "test_accuracy": last["test_accuracy"],
            "f1": last["f1"],
            "epochs_done": len(self._history),
            "best_epoch": self._history.index(best) + 1,
            "best_test_accuracy": best["test_accuracy"],
            "best_errors_by_class": best["errors_by_class"],
            "parameters": sum(each.numel() for each in self.model.parameters() if each.requires_grad),
            "settings": self.settings.to_json(),
            "data_fingerprint": self._images.fingerprint,
            "hardware": hardware(self.device),
            "backend": backend_name(self.device.type),
            "torch": str(torch.__version__),
            "history": {name: [_short(epoch[name]) for epoch in self._history] for name in curves},
        }


def _short(value: float) -> float | None:
    """Five digits keep the files small, and JSON has no NaN."""
    return float(f"{value:.5g}") if math.isfinite(value) else None
