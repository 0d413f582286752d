"""The image data sets, whole and in memory, as flattened pixels in [-1, 1]."""

import dataclasses
import zlib
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor

from ..nn.spec import one_of

TORCHVISION_NAMES = {"mnist": "MNIST", "fashion-mnist": "FashionMNIST"}
TITLES = {"digits": "Digits", "mnist": "MNIST", "fashion-mnist": "Fashion-MNIST"}
CLASSES = 10
VALIDATION_SHARE = 1 / 6


@dataclass(frozen=True)
class Images:
    """`fingerprint` is a checksum of all the pixels and labels that were loaded."""

    train_x: Tensor
    train_y: Tensor
    test_x: Tensor
    test_y: Tensor
    fingerprint: str

    def _tensors(self) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        return self.train_x, self.train_y, self.test_x, self.test_y

    def to(self, device: torch.device) -> "Images":
        train_x, train_y, test_x, test_y = (each.to(device) for each in self._tensors())
        return Images(train_x, train_y, test_x, test_y, self.fingerprint)

    def first(self, fraction: float) -> "Images":
        """With only the start of the training set."""
        rows = max(2, round(fraction * len(self.train_x)))
        return dataclasses.replace(self, train_x=self.train_x[:rows], train_y=self.train_y[:rows])

    def for_validation(self) -> "Images":
        """With the last sixth of the training set held out, in place of the test set."""
        x, y = self.train_x, self.train_y
        rows = len(x) - max(1, round(VALIDATION_SHARE * len(x)))
        return Images(x[:rows], y[:rows], x[rows:], y[rows:], self.fingerprint)


def load_images(name: str, folder: Path) -> Images:
    """`digits` comes with scikit-learn; the others are read from `folder`, and downloaded if missing."""
    one_of("the data set", name, TITLES)
    if name == "digits":
        return _scaled(*_digits(), white=16)
    raw = _fetch(TORCHVISION_NAMES[name], folder)
    return _scaled(*_read_split(raw, "train"), *_read_split(raw, "t10k"), white=255)


def class_names(name: str) -> list[str]:
    from torchvision.datasets import FashionMNIST

    return FashionMNIST.classes if name == "fashion-mnist" else [str(digit) for digit in range(CLASSES)]


def _scaled(train_x: Tensor, train_y: Tensor, test_x: Tensor, test_y: Tensor, *, white: int) -> Images:
    checksum = 0
    for each in (train_x, train_y, test_x, test_y):
        checksum = zlib.crc32(each.to(torch.uint8).contiguous().numpy().data, checksum)
    train_x, test_x = (each.flatten(1).float().div_(white / 2).sub_(1) for each in (train_x, test_x))
    return Images(train_x, train_y, test_x, test_y, f"{checksum:08x}")


def _digits() -> tuple[Tensor, Tensor, Tensor, Tensor]:
    from sklearn.datasets import load_digits
    from sklearn.model_selection import train_test_split

    x, y = load_digits(return_X_y=True)
    train_x, test_x, train_y, test_y = map(torch.tensor, train_test_split(x, y, stratify=y, random_state=0))
    return train_x, train_y.long(), test_x, test_y.long()


def _fetch(name: str, folder: Path) -> Path:
    from torchvision import datasets

    source, raw = getattr(datasets, name), folder / name / "raw"
    files = [raw / archive.removesuffix(".gz") for archive, _ in source.resources]
    if all(file.is_file() for file in files):
        return raw
    try:
        source(folder, download=True)
    except Exception as error:  # urllib, gzip and torchvision each have their own
        if missing := next((file for file in files if not file.is_file()), None):
            reason = str(error).strip().rsplit("\n", 1)[-1]
            raise FileNotFoundError(f"{missing} is missing and could not be downloaded: {reason}") from error
    return raw


def _read_split(raw: Path, split: str) -> tuple[Tensor, Tensor]:
    from torchvision.datasets.mnist import read_image_file, read_label_file

    image_file, label_file = raw / f"{split}-images-idx3-ubyte", raw / f"{split}-labels-idx1-ubyte"
    images, labels = _read(read_image_file, image_file), _read(read_label_file, label_file)
    if images.shape[1:] != (28, 28):
        raise _damaged(image_file, f"expected images of 28 by 28 pixels, got {list(images.shape[1:])}")
    if len(labels) != len(images):
        raise _damaged(label_file, f"it has {len(labels)} labels for the {len(images)} of {image_file.name}")
    if labels.max() >= CLASSES:
        raise _damaged(label_file, f"expected labels below {CLASSES}, got {int(labels.max())}")
    return images, labels


def _read(reader: Callable[[str], Tensor], file: Path) -> Tensor:
    try:
        return reader(str(file))
    except (AssertionError, KeyError, RuntimeError, TypeError, ValueError) as error:
        raise _damaged(file, "it is cut short or is not the IDX file that its name says") from error


def _damaged(file: Path, reason: str) -> ValueError:
    return ValueError(f"{file} is damaged: {reason}. Delete it to have it downloaded again")
