import json
import signal
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from sklearn.datasets import load_digits

import fckan_kernels as fk
from fckan_kernels.experiments import folder
from fckan_kernels.experiments.data import load_images

X, Y = load_digits(n_class=3, return_X_y=True)
X, Y = (X[:90] * 15).astype(np.uint8).reshape(-1, 8, 8), Y[:90]
NAMES = np.array(["nought", "one", "two $1$"])


@pytest.fixture(autouse=True)
def no_pictures(monkeypatch, request):
    if "folder_is_trained" not in request.node.name:
        monkeypatch.setattr(folder.RunFolder, "draw", lambda self: None)


def write_folder(root, rows=slice(None), save=lambda image, file: image.save(file)):
    for k in np.arange(len(X))[rows]:
        (Path(root) / NAMES[Y[k]]).mkdir(parents=True, exist_ok=True)
        save(Image.fromarray(X[k]), Path(root, NAMES[Y[k]], f"{k:03}.PNG"))


def test_a_folder_is_trained_with_the_flags_and_evaluated(fckan):
    write_folder("photos", slice(80))
    assert fckan("train --data photos --widths 12,6 --rate 0.02 --batch 16 --epochs 5")[0] == 0
    file = "runs/photos-fc_kan/model.safetensors"
    metrics = json.loads(Path("runs/photos-fc_kan/metrics.json").read_text())
    recipe = metrics["settings"]["recipe"]
    assert metrics["test_accuracy"] > 0.9 and (recipe["learning_rate"], recipe["batch_size"]) == (0.02, 16)
    assert [block.out_features for block in fk.load(file).stages[0].branches[0]] == [12, 6, 3]
    assert fk.load_extras(file)["encoding"]["classes"] == NAMES.tolist()
    assert f"{metrics['test_accuracy']:.2%} of 20 images" in fckan(f"evaluate {file}")[1]
    write_folder(
        "more", slice(80, None), lambda image, file: image.resize((24, 24)).convert("RGB").save(file)
    )
    output = fckan(f"evaluate {file} --data more")[1]
    assert "of 10 images" in output and float(output.split()[1]) >= 0.8
    write_folder("photos")
    assert "has changed" in fckan(f"evaluate {file}")[2]


def turned(image, file):
    exif = Image.Exif()
    exif[0x0112] = 6
    image.rotate(90).save(file, exif=exif)


@pytest.mark.parametrize(
    "save",
    [
        lambda image, file: image.convert("RGBA").save(file),
        lambda image, file: image.convert("P").save(file),
        lambda image, file: Image.fromarray(np.asarray(image).astype(np.uint16) * 257).save(file),
        turned,
    ],
)
def test_images_read_alike_however_they_are_saved(tmp_path, save):
    write_folder(tmp_path / "clean", slice(12))
    write_folder(tmp_path / "other", slice(12), save)
    (tmp_path / "other/.ipynb_checkpoints").mkdir()
    for name in ("one/._001.PNG", "one/Thumbs.db", "notes.txt"):
        (tmp_path / "other" / name).write_text("not an image")
    clean, other = (load_images(str(tmp_path / name), tmp_path) for name in ("clean", "other"))
    assert other.fingerprint == clean.fingerprint and other.train_x.shape == (9, 64)


def test_train_and_test_folders_and_colours_are_kept(tmp_path):
    write_folder(tmp_path / "Train", slice(9))
    write_folder(tmp_path / "test", slice(9, 14))
    Image.new("RGB", (50, 20), "red").save(tmp_path / "test/one/red.png")
    images = load_images(str(tmp_path), tmp_path, 4)
    assert images.train_x.shape == (9, 48) and images.test_x.shape == (6, 48)
    assert [1.0] * 16 + [-1.0] * 32 in images.test_x.round(decimals=4).tolist()


@pytest.mark.parametrize(
    "arrays",
    [
        {"X": X / 255, "y": Y[:, None].astype(float), "note": np.zeros(1)},
        {"labels": NAMES[Y], "images": X.reshape(90, 64) * 1e-3 + 1e6},
        {"arr_0": X, "arr_1": np.eye(3)[Y]},
        {"x": X, "y": 10 * Y - 1},
    ],
)
def test_arrays_read_alike_under_other_names_and_units(tmp_path, arrays):
    np.savez(tmp_path / "clean", x=X, y=Y)
    np.savez_compressed(tmp_path / "other", **arrays)
    clean, other = (load_images(str(tmp_path / name), tmp_path) for name in ("clean.npz", "other.npz"))
    torch.testing.assert_close(other._tensors(), clean._tensors())
    assert (clean.train_x.min(), clean.train_x.max()) == pytest.approx((-1, 1))


@pytest.mark.parametrize(
    ("arrays", "cause"),
    [
        ({"x": X}, "x and y"),
        ({"x": X, "y": Y[1:]}, "one label for each"),
        ({"x": X, "y": Y / 2}, "fractions"),
        ({"x": X, "y": 0 * Y}, "2 classes"),
        ({"x": X, "y": np.arange(90)}, "2 images of each class"),
        ({"x": X * np.nan, "y": Y}, "finite"),
        ({"x": X, "y": Y.astype(object)}, "plain arrays"),
        ({"x_train": X, "y_train": Y, "x_test": X, "y_test": Y + 1}, "'3'"),
    ],
)
def test_bad_arrays_get_one_line_with_the_cause(fckan, arrays, cause):
    np.savez("bad", **arrays)
    status, _, errors = fckan("train --data bad.npz")
    assert status == 1 and errors.count("\n") == 1 and cause in errors and not Path("runs").exists()


def test_a_damaged_image_is_named(fckan):
    write_folder("photos", slice(9))
    Path("photos/one/cut.png").write_bytes(Path("photos/one/001.PNG").read_bytes()[:60])
    assert "cut.png is not a readable image" in fckan("train --data photos")[2]


@pytest.mark.parametrize(
    ("options", "again"),
    [("--data mnist --widths 4", "--out runs/cut"), ("--data own.npz --model wav_kan", "--model wav_kan")],
)
def test_resuming_gives_the_result_of_an_uninterrupted_run(fckan, monkeypatch, options, again):
    np.savez("own", x=X, y=Y)
    command = f"train {options} --epochs 3 --batch 32 --seed 5"
    assert fckan(f"{command} --out whole")[0] == 0
    with monkeypatch.context() as patch:
        patch.setattr(folder, "save", lambda *a, **k: (fk.save(*a, **k), signal.raise_signal(signal.SIGINT)))
        assert fckan(f"{command} --out runs/cut")[0] == 130
    assert "--seed to stay 5" in fckan("train --resume --seed 6")[2]
    assert "digits differs" in fckan("train --resume --data digits")[2]
    assert "--resume" in fckan(f"{command} --out runs/cut")[2]
    status, output, _ = fckan(f"train {again} --resume")
    assert status == 0 and "epoch 1/3" not in output and not Path("runs/cut/checkpoint.pt").exists()
    whole, cut = (fk.load(f"{run}/model.safetensors").state_dict() for run in ("whole", "runs/cut"))
    torch.testing.assert_close(cut, whole, rtol=0, atol=0)
    whole, cut = (
        json.loads(Path(run, "metrics.json").read_text())["history"] for run in ("whole", "runs/cut")
    )
    assert cut["train_loss"] == whole["train_loss"]
    assert "already finished" in fckan("train --out runs/cut --resume")[1]
