import contextlib
import io
import json
import signal
import subprocess
import sys
from pathlib import Path

import pytest
import torch

import fckan_kernels as fk
from fckan_kernels.experiments import folder
from fckan_kernels.experiments.data import load_images
from fckan_kernels.experiments.folder import read_checkpoint
from fckan_kernels.experiments.run import scores
from fckan_kernels.experiments.settings import choose
from fckan_kernels.models import PRESETS


def checked_metrics(run, data="digits"):
    """The run's metrics, once they are known to be its saved model's."""
    metrics, images = json.loads(Path(run, "metrics.json").read_text()), load_images(data, Path("data"))
    right = fk.load(Path(run, "model.safetensors"))(images.test_x).argmax(1) == images.test_y
    assert metrics["test_accuracy"] == right.sum().item() / len(right)
    assert Path(run, "curves.png").read_bytes().startswith(b"\x89PNG")
    return metrics


def test_with_no_flags_the_digits_pass_95_per_cent_and_evaluate_agrees(fckan):
    status, output, _ = fckan("train")
    assert status == 0 and "660/660" in output
    accuracy = checked_metrics("runs/digits-fc_kan")["test_accuracy"]
    assert accuracy > 0.95
    assert f"test_accuracy {accuracy:.4f}" in fckan("evaluate runs/digits-fc_kan")[1]


@pytest.mark.parametrize("model", PRESETS)
def test_every_preset_trains(fckan, model):
    assert fckan(f"train --model {model} --epochs 2 --out run")[0] == 0
    first, second = checked_metrics("run")["history"]["train_loss"]
    assert second < first


def test_functions_and_combine_reach_the_papers_preset(fckan, tmp_path, monkeypatch):
    fckan("train --data mnist --recipe paper --functions rbf,base --combine concat --epochs 1 --out run")
    checked_metrics("run", "mnist")
    expected = fk.preset("fc_kan", [784, 64, 10], functions=("rbf", "base"), combine="concat")
    assert fk.load("run/model.safetensors").spec == expected.spec
    monkeypatch.chdir(tmp_path / "run")  # evaluate finds the data from anywhere
    assert fckan("evaluate .")[0] == 0


def test_our_default_has_at_most_one_per_cent_more_parameters_than_the_papers():
    ours, papers = (choose("mnist", "fc_kan", recipe) for recipe in ("best", "paper"))
    counts = [sum(each.numel() for each in run.model.build(784).parameters()) for run in (ours, papers)]
    assert counts[1] <= counts[0] <= 1.01 * counts[1] and ours.epochs == papers.epochs == 25


def test_an_earlier_run_is_replaced_only_when_asked(fckan):
    command, model = "train --model mlp --epochs 1", Path("runs/digits-mlp/model.safetensors")
    fckan(command)
    first = model.read_bytes()
    assert fckan(f"{command} --seed 1")[0] == 0 and Path("runs/digits-mlp-2/metrics.json").exists()
    status, _, errors = fckan(f"{command} --seed 1 --out runs/digits-mlp")
    assert status == 1 and "--overwrite" in errors and model.read_bytes() == first
    assert fckan(f"{command} --seed 1 --out runs/digits-mlp --overwrite")[0] == 0
    assert model.read_bytes() != first


def test_ctrl_c_while_saving_keeps_the_model_and_its_metrics_together(fckan, monkeypatch):
    saves = []

    def interrupted_save(*args, **kwargs):
        saves.append(fk.save(*args, **kwargs))
        if len(saves) == 2:
            signal.raise_signal(signal.SIGINT)

    monkeypatch.setattr(folder, "save", interrupted_save)
    status, output, _ = fckan("train --model mlp --out run")
    assert status == 130 and "epoch 2 of 30 is kept" in output
    assert checked_metrics("run")["epochs_done"] == 2


@pytest.mark.skipif(sys.platform == "win32", reason="sends a POSIX signal")
def test_ctrl_c_keeps_the_last_finished_epoch(tmp_path):
    command = [sys.executable, "-m", "fckan_kernels", "train", "--epochs", "1000", "--out", tmp_path]
    # A shell starts its background jobs with Ctrl-C ignored.
    heed = lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)  # noqa: E731
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, preexec_fn=heed
    ) as process:
        next(line for line in process.stdout if line.startswith("epoch 2/"))
        process.send_signal(signal.SIGINT)
        _, errors = process.communicate()
    assert process.returncode == 130 and "Traceback" not in errors
    assert 2 <= checked_metrics(tmp_path)["epochs_done"] < 1000


def test_a_run_that_diverges_stops_and_keeps_its_last_good_epoch(fckan, monkeypatch):
    def save_then_spoil(model, *args, **kwargs):
        fk.save(model, *args, **kwargs)
        next(model.parameters()).data.fill_(torch.nan)

    monkeypatch.setattr(folder, "save", save_then_spoil)
    status, _, errors = fckan("train --model mlp --out run")
    assert status == 1 and "diverged in epoch 2" in errors and checked_metrics("run")["epochs_done"] == 1


@pytest.mark.parametrize(
    ("arguments", "named"),
    [
        ("train --data cifar", "'cifar'"),
        ("train --model kann", "'kann'"),
        ("train --recipe fast", "'fast'"),
        ("train --functions dog,cat", "'cat'"),
        ("train --combine plus", "'plus'"),
        ("train --model mlp --combine sum", "--combine"),
        ("train --model mlp --functions dog", "--functions"),
        ("train --device cuda:99", "'cuda:99'"),
        ("train --out data/MNIST/raw/t10k-images-idx3-ubyte", "t10k-images"),
        ("evaluate nowhere", "nowhere"),
        ("evaluate data", "model.safetensors"),
        ("reproduce table9", "'table9'"),
        ("reproduce table2 --data digits", "'digits'"),
    ],
)
def test_a_bad_argument_gets_one_line_that_names_it(fckan, arguments, named):
    status, _, errors = fckan(arguments)
    assert status == 1 and errors.count("\n") == 1 and named in errors
    assert not Path("runs").exists()


def test_info_names_the_backend_in_use(fckan):
    with fk.use_backend("reference"):
        status, output, _ = fckan("info")
    assert status == 0 and f"torch {torch.__version__.split('+')[0]}" in output
    assert "uses the reference backend" in output


def test_scores_leave_out_classes_that_are_absent_or_do_not_exist():
    found = scores(torch.tensor([0, 1, 1, 17]), torch.tensor([0, 0, 1, 2]), classes=4)
    assert found == {"test_accuracy": 0.5, "f1": pytest.approx(4 / 9), "errors_by_class": [1, 0, 1, 0]}


def test_a_checkpoint_that_is_damaged_anywhere_is_refused_or_unharmed(tmp_path):
    stored = Path(__file__).parents[1] / "stored/format2b/unfinished.run"
    whole, expected = (stored / "checkpoint.pt").read_bytes(), read_checkpoint(stored)
    other = io.BytesIO()
    torch.save({"weight": torch.ones(3)}, other)
    zeroed = [whole[:at] + bytes(4096) + whole[at + 4096 :] for at in range(0, len(whole) - 4096, 4096)]
    for content in (*zeroed, b"", whole[:-30], whole[100:], other.getvalue()):
        (tmp_path / "checkpoint.pt").write_bytes(content)
        with pytest.raises(ValueError, match=r"checkpoint\.pt is damaged"):
            read_checkpoint(tmp_path)
    for at in range(0, len(whole), len(whole) // 40):
        (tmp_path / "checkpoint.pt").write_bytes(whole[:at] + bytes([whole[at] ^ 16]) + whole[at + 1 :])
        with contextlib.suppress(ValueError):  # the archive's padding is never read
            found = read_checkpoint(tmp_path)
            assert found["extras"] == expected["extras"]
            torch.testing.assert_close(found["run"], expected["run"], rtol=0, atol=0)
