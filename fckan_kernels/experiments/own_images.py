"""The user's own images, from a folder or an `.npz`, as arrays with a name for each one's class."""

import math
import zipfile
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

# The largest side that images keep without --size. The default network has 700 weights for each pixel.
DEFAULT_SIDE = 32
MAX_SIDE = 256
MAX_PIXELS = 3 * MAX_SIDE**2
MAX_VALUES = 2**31  # 8 GB in float32
SUFFIXES = frozenset([".bmp", ".gif", ".jpeg", ".jpg", ".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp"])
TEST_NAMES = ("test", "val", "valid", "validation")


class Split(NamedTuple):
    pixels: np.ndarray
    labels: np.ndarray


def _check_size(path: Path, images: int, pixels: int) -> None:
    if not 0 < pixels <= MAX_PIXELS or not 0 < images * pixels <= MAX_VALUES:
        raise ValueError(
            f"expected {path} to hold images of 1 to {MAX_PIXELS:,} values, and {MAX_VALUES:,} in all, "
            f"got {images:,} of {pixels:,}"
        )


def read_folder(path: Path, side: int | None = None, channels: int | None = None) -> list[Split]:
    """The training images, and the test images if they are apart, as `[images, channels, side, side]` bytes.

    `side` defaults to the first image's longer one, up to 32, and `channels` to 1 if all images are grey.
    """
    named = {each.name.lower(): each for each in _visible(path) if each.is_dir()}
    test = next((named[name] for name in TEST_NAMES if name in named), None)
    roots = [path] if "train" not in named or not _classes(named["train"]) else [named["train"], test]
    listed = [_files(root) for root in roots if root is not None]
    side = side or _pixels(listed[0][0][0], None).shape[1]
    _check_size(path, sum(map(len, listed)), 3 * side**2)
    splits = [
        Split(np.stack([_pixels(file, side) for file, _ in files]), np.array([name for _, name in files]))
        for files in listed
    ]
    if channels == 3 or (channels is None and any((s.pixels != s.pixels[:, :1]).any() for s in splits)):
        return splits
    return [Split(s.pixels.mean(1, np.float32, keepdims=True).astype(np.uint8), s.labels) for s in splits]


def _visible(folder: Path) -> list[Path]:
    """A folder's entries, without the hidden ones that macOS and Jupyter leave there."""
    return sorted(each for each in folder.iterdir() if not each.name.startswith((".", "__MACOSX")))


def _classes(root: Path) -> list[Path]:
    return [each for each in _visible(root) if each.is_dir()]


def _images_in(folder: Path) -> list[Path]:
    found = [each for each in _visible(folder) if each.suffix.lower() in SUFFIXES and each.is_file()]
    return found + [
        file for inner in _classes(folder) if not inner.is_symlink() for file in _images_in(inner)
    ]


def _files(root: Path) -> list[tuple[Path, str]]:
    found = {folder: _images_in(folder) for folder in _classes(root)}
    if empty := next((folder for folder, files in found.items() if not files), None if found else root):
        raise ValueError(
            f"expected a subfolder of images ({', '.join(sorted(SUFFIXES))}) for each class, "
            f"but {empty} has none"
        )
    return [(file, folder.name) for folder, files in found.items() for file in files]


def _pixels(file: Path, side: int | None) -> np.ndarray:
    """`[3, side, side]`, upright."""
    from PIL import Image, ImageOps

    try:
        with Image.open(file) as stored:
            side = side or min(max(stored.size), DEFAULT_SIDE)
            stored.draft(None, (4 * side, 4 * side))  # a JPEG is decoded no finer than it is needed
            image = ImageOps.exif_transpose(stored)
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError) as error:
        raise ValueError(f"{file} is not a readable image: {error}") from error
    if image.mode.startswith("I"):  # 16 bits, which `convert` would clip
        image = Image.fromarray((np.asarray(image) / 257).round().clip(0, 255).astype(np.uint8))
    elif image.mode == "F":
        raise ValueError(f"{file} has floating-point pixels, of no known range; pass them in an .npz")
    # Transparent pixels become grey, so that both black and white strokes stay visible.
    image = Image.alpha_composite(Image.new("RGBA", image.size, "grey"), image.convert("RGBA"))
    return np.asarray(image.convert("RGB").resize((side, side), Image.Resampling.BILINEAR)).transpose(2, 0, 1)


def read_arrays(path: Path) -> list[Split]:
    """The images and labels of an `.npz`: two arrays, or two each with `train` and `test` in their names."""
    try:
        with zipfile.ZipFile(path) as archive:
            if sum(each.file_size for each in archive.infolist()) > 4 * MAX_VALUES:
                raise ValueError(f"it unpacks to over {4 * MAX_VALUES:,} bytes")
        with np.load(path, allow_pickle=False) as arrays:
            names = list(arrays)
            pairs = [[arrays[name] for name in pair] for pair in _pairs(names)]
    except (zipfile.BadZipFile, EOFError, ValueError) as error:
        raise ValueError(f"{path} is not a readable .npz of plain arrays: {error}") from error
    if not pairs:
        raise ValueError(
            f"expected {path} to hold x and y, or x_train, y_train, x_test and y_test, got {names}"
        )
    splits = [_split(path, *sorted(pair, key=lambda array: -array.size)) for pair in pairs]
    if len({split.pixels.shape[1:] for split in splits}) > 1:
        raise ValueError(f"expected the training and test images of {path} to have one shape")
    return splits


def _pairs(names: list[str]) -> list[list[str]]:
    def containing(word: str) -> list[str]:
        return [name for name in names if word in name.lower()]

    apart = [containing("train"), containing("test") or containing("val")]
    if all(len(pair) == 2 for pair in apart):
        return apart
    usual = [name for name in names if name.lower() in ("x", "y", "images", "labels")]
    return [pair for pair in (usual, names) if len(pair) == 2][:1]


def _split(path: Path, pixels: Any, labels: Any) -> Split:
    if labels.ndim == 2 and labels.shape[1] == 1:
        labels = labels[:, 0]
    elif labels.ndim == 2 and np.isin(labels, (0, 1)).all() and (labels.sum(1) == 1).all():
        labels = labels.argmax(1)
    if pixels.ndim < 2 or labels.shape != pixels.shape[:1]:
        raise ValueError(
            f"expected {path} to hold images [rows, ...] and one label for each, "
            f"got shapes {list(pixels.shape)} and {list(labels.shape)}"
        )
    _check_size(path, len(pixels), math.prod(pixels.shape[1:]))
    if pixels.dtype.kind not in "biuf" or not np.isfinite(pixels).all():
        raise ValueError(f"expected the images of {path} to be finite numbers, got NaN, inf or text")
    if labels.dtype.kind == "f" and not (np.isfinite(labels) & (labels == labels.round())).all():
        raise ValueError(f"expected the labels of {path} to be classes, got fractions or NaN")
    return Split(pixels, labels.astype(int if labels.dtype.kind in "biuf" else str))
