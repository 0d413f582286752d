"""The image data sets, whole and in memory, as flattened pixels in [-1, 1]."""

import dataclasses
import zlib
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from .own_images import Split, read_arrays, read_folder

TORCHVISION_NAMES = {"mnist": "MNIST", "fashion-mnist": "FashionMNIST"}
TITLES = {"digits": "Digits", "mnist": "MNIST", "fashion-mnist": "Fashion-MNIST"}
CLASSES = 10
VALIDATION_SHARE = 1 / 6
TEST_SHARE = 1 / 4


class Encoding(NamedTuple):
    """How images became a model's inputs: their `shape`, and the values that became -1 and 1."""

    classes: list[str]
    shape: list[int]
    black: float
    white: float


@dataclass(frozen=True)
class Images:
    """`fingerprint` is a checksum of all the pixels and labels that were loaded."""

    train_x: Tensor
    train_y: Tensor
    test_x: Tensor
    test_y: Tensor
    fingerprint: str
    encoding: Encoding | None = None
    """How the user's own images were read; `None` for the built-in data sets."""

    @property
    def classes(self) -> int:
        return CLASSES if self.encoding is None else len(self.encoding.classes)

    def _tensors(self) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        return self.train_x, self.train_y, self.test_x, self.test_y

    def to(self, device: torch.device) -> "Images":
        train_x, train_y, test_x, test_y = (each.to(device) for each in self._tensors())
        return Images(train_x, train_y, test_x, test_y, self.fingerprint, self.encoding)

    def first(self, fraction: float) -> "Images":
        """These images, with only the start of the training set."""
        rows = max(2, round(fraction * len(self.train_x)))
        return dataclasses.replace(self, train_x=self.train_x[:rows], train_y=self.train_y[:rows])

    def for_validation(self) -> "Images":
        """These images, with the last sixth of the training set held out in place of the test set."""
        x, y = self.train_x, self.train_y
        rows = len(x) - max(1, round(VALIDATION_SHARE * len(x)))
        return Images(x[:rows], y[:rows], x[rows:], y[rows:], self.fingerprint, self.encoding)


def load_images(name: str, folder: Path, side: int | None = None) -> Images:
    """`digits` comes with scikit-learn; the other `TITLES` are read from `folder`, and downloaded if missing.

    Any other name is the path of the user's own images, which in a folder are resized to `side`.
    """
    if side is not None and (name in TITLES or not Path(name).is_dir()):
        raise ValueError(f"expected --size only with a folder of images, got it with {name!r}")
    if name not in TITLES:
        return load_own_images(Path(name), side=side)
    if name == "digits":
        return _scaled(*_digits(), white=16)
    raw = _fetch(TORCHVISION_NAMES[name], folder)
    return _scaled(*_read_split(raw, "train"), *_read_split(raw, "t10k"), white=255)


def load_own_images(
    path: Path, *, side: int | None = None, encoding: Encoding | None = None, hold_out: bool = True
) -> Images:
    """A folder or an `.npz`, read as `encoding` says if a model has already been trained.

    If it has no test images, a fixed quarter of each class is held out, or without `hold_out` all serve.
    """
    if path.is_dir():
        splits = read_folder(path, *((encoding.shape[-1], encoding.shape[0]) if encoding else (side,)))
    elif path.is_file():
        splits = read_arrays(path)
    else:
        raise ValueError(f"expected --data to be {', '.join(TITLES)}, a folder or an .npz, got {str(path)!r}")
    if len(splits) == 1:
        splits = _held_out(path, splits[0]) if hold_out else splits * 2
    encoding = encoding or _encoding(path, splits[0])
    tensors, checksum = [], 0
    for split in splits:
        for each in _encoded(path, split, encoding):
            tensors.append(torch.from_numpy(each))
            checksum = zlib.crc32(each.data, checksum)
    train_x, train_y, test_x, test_y = tensors
    # The images are shuffled here, since they come class by class and the paper's recipe keeps their order.
    order = torch.randperm(len(train_x), generator=torch.Generator().manual_seed(0))
    return Images(train_x[order], train_y[order], test_x, test_y, f"{checksum:08x}", encoding)


def _held_out(path: Path, whole: Split) -> list[Split]:
    names, codes, counts = np.unique(whole.labels, return_inverse=True, return_counts=True)
    if counts.min() < 2:
        lone = str(names[counts.argmin()])
        raise ValueError(f"expected at least 2 images of each class in {path}, got 1 of {lone!r}")
    shuffled = np.random.RandomState(0).permutation(len(codes))
    by_class = np.split(shuffled[codes[shuffled].argsort(kind="stable")], counts.cumsum()[:-1])
    test = np.zeros(len(codes), bool)
    for rows in by_class:
        test[rows[: max(1, round(TEST_SHARE * len(rows)))]] = True
    return [Split(whole.pixels[chosen], whole.labels[chosen]) for chosen in (~test, test)]


def _encoding(path: Path, train: Split) -> Encoding:
    classes = [str(name) for name in np.unique(train.labels)]
    if len(classes) < 2:
        raise ValueError(f"expected at least 2 classes in {path}, got only {classes[0]!r}")
    black, white = (0, 255) if path.is_dir() else (float(train.pixels.min()), float(train.pixels.max()))
    if black == white:
        raise ValueError(f"expected the images of {path} to differ, but every pixel is {black}")
    return Encoding(classes, list(train.pixels.shape[1:]), black, white)


def _encoded(path: Path, split: Split, encoding: Encoding) -> tuple[np.ndarray, np.ndarray]:
    codes = {name: code for code, name in enumerate(encoding.classes)}
    labels = split.labels.astype(str).tolist()
    if unknown := sorted(set(labels) - set(codes)):
        raise ValueError(f"{path} has images of {unknown[0]!r}, a class that the training images do not")
    pixels = split.pixels.reshape(len(labels), -1)
    x = np.subtract(pixels, encoding.black, dtype=np.result_type(pixels.dtype, np.float32))
    x *= 2 / (encoding.white - encoding.black)
    x -= 1
    return np.ascontiguousarray(x, np.float32), np.array([codes[name] for name in labels], np.int64)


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
    except Exception as error:  # urllib, gzip and torchvision each raise their own kinds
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
