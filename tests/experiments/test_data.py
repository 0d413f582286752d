import gzip
import hashlib
import shutil

import pytest
import torch
from torchvision.datasets import MNIST, utils

from fckan_kernels.experiments.data import load_images

from .made_up import write_idx, write_images


def test_pixels_are_flattened_in_file_order_and_scaled_to_plus_and_minus_one(tmp_path):
    write_images(tmp_path)
    images, source = load_images("mnist", tmp_path), MNIST(tmp_path)
    torch.testing.assert_close(images.train_x, (source.data.flatten(1) / 255 - 0.5) / 0.5)
    assert torch.equal(images.train_y, source.targets)


def test_validation_rows_come_from_the_training_set_and_are_not_trained_on(tmp_path):
    whole = load_images("digits", tmp_path)
    split = whole.for_validation()
    assert torch.equal(torch.cat([split.train_x, split.test_x]), whole.train_x)
    assert len(split.test_y) == round(len(whole.train_y) / 6)
    assert torch.equal(whole.first(0.1).train_x, whole.train_x[:135])


def test_missing_data_is_downloaded(tmp_path, monkeypatch):
    write_images(tmp_path / "source")
    mirror, resources = tmp_path / "source/MNIST/raw", []
    for file in list(mirror.iterdir()):
        (mirror / f"{file.name}.gz").write_bytes(packed := gzip.compress(file.read_bytes()))
        resources.append((f"{file.name}.gz", hashlib.md5(packed).hexdigest()))
    monkeypatch.setattr(MNIST, "resources", resources)

    def fetch(url, download_root, filename, md5):
        utils.extract_archive(shutil.copy(mirror / filename, download_root))

    monkeypatch.setattr("torchvision.datasets.mnist.download_and_extract_archive", fetch)
    assert (
        load_images("mnist", tmp_path / "new").fingerprint
        == load_images("mnist", tmp_path / "source").fingerprint
    )


DAMAGE = {
    "missing": lambda file: file.unlink(),
    "empty": lambda file: file.write_bytes(b""),
    "cut": lambda file: file.write_bytes(file.read_bytes()[:-7]),
    "header only": lambda file: file.write_bytes(file.read_bytes()[:8]),
    "text": lambda file: file.write_text("<html>Not found</html>"),
    "other shape": lambda file: write_idx(file, torch.zeros(30, 5, 5)),
    "other labels": lambda file: write_idx(file, torch.full((30,), 77)),
}


@pytest.mark.parametrize("name", ["t10k-images-idx3-ubyte", "t10k-labels-idx1-ubyte"])
@pytest.mark.parametrize("damage", DAMAGE)
def test_missing_or_damaged_data_gets_one_line_that_names_the_file(fckan, tmp_path, name, damage):
    file = f"data/FashionMNIST/raw/{name}"
    DAMAGE[damage](tmp_path / file)
    status, _, errors = fckan("train --data fashion-mnist")
    assert status == 1 and errors.count("\n") == 1 and errors.startswith(f"error: {file} is")
    assert not (tmp_path / "runs").exists()
