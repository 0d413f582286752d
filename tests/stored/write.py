"""Write what a user can store, with its outputs: `python -m tests.stored.write FOLDER`.

Run it once for each release that changes a format, on that release's code. Earlier folders never change.
`format2b` was written by the same release as `format2`, and holds only the files that `format2` lacks.
"""

import contextlib
import pickle
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import safetensors.torch
import torch
from torch import nn

import fckan_kernels as fk
from fckan_kernels.estimators import FCKANClassifier, FCKANRegressor
from fckan_kernels.functions import BSpline
from fckan_kernels.training import Trainer

from ..models.stand_ins import Efficient, Polynomial
from ..own_functions import Cauchy, Steps

OWN_FUNCTIONS = [Steps, Cauchy]
WIDTHS = [3, 3, 2]

# Each builds a model that takes its stored state dict.
MODELS = {
    "layer": lambda: fk.FCKANLayer(3, 2),
    "network": lambda: fk.FCKAN(WIDTHS, ("morlet", "rbf"), "concat_linear", "every_layer", norm="layer"),
    "grids": lambda: fk.KAN([3, (2, 1), 2], grid_size=[2, 6, 4], grid_range=[(-1, 2)] * 3, learn_grid=True),
    "uneven": lambda: fk.KAN(WIDTHS, BSpline(7, uneven=True), dropout=0.25),
    "series": lambda: fk.FCKANLayer(3, 2, ("chebyshev", "fourier", "relu", "base"), "cubic"),
    "own": lambda: fk.FCKANLayer(3, 2, (Steps(), Cauchy()), "sum"),
    "shared": lambda: fk.preset("fc_kan", WIDTHS, functions=("bs", "rbf")),
    **{name: lambda name=name: fk.preset(name, WIDTHS) for name in fk.models.PRESETS if name != "fc_kan"},
    "conv": lambda: nn.Sequential(nn.Unflatten(1, (1, 3)), fk.FCKANConv1d(1, 2, 2), nn.Flatten()),
    "grouped": lambda: nn.Sequential(nn.Unflatten(1, (3, 1, 1)), fk.FCKANConv2d(3, 3, 1, groups=3)),
    "activation": lambda: nn.Sequential(nn.Linear(3, 4), fk.KANActivation(4, groups=2)),
    "rational": lambda: nn.Sequential(nn.Linear(3, 4), fk.KANActivation(4, groups=2, function="rational")),
    "volume": lambda: nn.Sequential(
        nn.Unflatten(1, (1, 1, 1, 3)),
        fk.FCKANConv3d(1, 2, (1, 1, 2), padding=(0, 0, 1), padding_mode="skip", base="gelu"),
    ),
    "converted": lambda: fk.convert(nn.Sequential(Efficient(3, 4), Polynomial(4, 2)), verbose=False),
    "inside": lambda: nn.Sequential(nn.Linear(3, 4), fk.KANLayer(4, 2)),
}


def picture(conv):
    """Shows `conv` the twelve rows of `inputs()` as one image of three channels."""
    return nn.Sequential(nn.Flatten(0), nn.Unflatten(0, (1, 3, 3, 4)), conv)


def _moved(model, x):
    fk.fit_grid(model, x, tolerance=None)


def _refined(model, x):
    fk.fit_grid(model, x, tolerance=None)
    fk.refine(model, x, grid_size=8, tolerance=None)


def _edited(model, x):
    fk.fit(model, x, 300 + x[:, :2].sin(), steps=2)
    fk.edge(model, 0, 1, 0).remove()
    fk.edge(model, 0, 2, 1).fix("x^-1.5", x)
    fk.edge(model, 1, 0, 1).fix("tanh", x)


# Each builds a model that adopts its stored state dict, and says what was done to the model that gave it.
CHANGED = {
    "conv_moved": (lambda: picture(fk.FCKANConv2d(3, 2, 3, padding=1)), _moved),
    "conv_refined": (
        lambda: picture(
            fk.FCKANConv2d(3, 3, 2, (1, 2), 1, groups=3, padding_mode="reflect", functions=("bs", "rbf"))
        ),
        _refined,
    ),
    "conv_learned": (lambda: picture(fk.FCKANConv2d(3, 2, 2, grid_size=[3, 5, 4], learn_grid=True)), _moved),
    "network_refined": (lambda: fk.FCKAN(WIDTHS, ("relu", "rswaf", "bs"), "max"), _refined),
    "network_edited": (lambda: fk.KAN([3, (2, 1), 2]), _edited),
}
BUILDERS = MODELS | {name: build for name, (build, _) in CHANGED.items()}


def inputs():
    return torch.sin(torch.arange(36.0) * 1.7).view(12, 3) * 1.8


def table(rows):
    """Columns in awkward units, and a target."""
    steps = np.arange(rows)
    frame = pd.DataFrame(
        {"mass": np.exp(3 * np.sin(steps * 1.3)), "speed": 300 + 40 * np.cos(steps * 0.7), "gear": steps % 4}
    )
    return frame, np.log(frame.mass.to_numpy()) + frame.speed.to_numpy() / 20 + frame.gear.to_numpy()


def new_rows():
    """Some lie outside the training range."""
    return table(90)[0][70:] * 1.2


def with_text_and_dates(frame):
    days = pd.Timestamp("2020-01-01") + pd.to_timedelta(frame.index * 3, "D")
    return frame.assign(
        mass=frame.mass.mask(frame.index % 7 == 0), gear=[f"g{k % 4}" for k in frame.index], day=days
    )


def _models():
    for name, build in MODELS.items():
        model = build()
        with torch.no_grad():
            for parameter in model.parameters():
                parameter.add_(0.1 * torch.randn_like(parameter))
        model(inputs())  # moves a BatchNorm's statistics
        yield name, model.eval()
    x = torch.randn(200, 3) * 2
    model = fk.FCKAN([3, 4, 2])
    fk.fit_grid(model, x, tolerance=None)
    fk.refine(model, x, grid_size=8, tolerance=None)
    yield "regridded", model.eval()
    edited = fk.FCKAN([3, 2, 2], combine="quadratic")
    fk.fit(edited, 9 * x, 300 + x[:, :2].sin(), steps=2)
    fk.edge(edited, 0, 1, 0).remove()
    fk.edge(edited, 1, 0, 1, branch=1).fix("sin", 9 * x)
    yield "edited", edited.eval()
    yield "pruned", fk.prune(fk.KAN([3, 5, 2]), x, threshold=0.25, polish=False).eval()
    for name, (build, change) in CHANGED.items():
        model = build()
        change(model, inputs() * torch.tensor([0.5, 3, 1]) + torch.tensor([0.0, 1, 9]))
        yield name, model.eval()
    yield "from_formula", fk.from_formula("a * exp(-b / 3) + sin(c)", x, names=["a", "b", "c"]).eval()


def trainer_of(model):
    return Trainer(model, inputs(), inputs()[:, :2].sin(), nn.functional.mse_loss, epochs=4, batch_size=4)


def _write_training(folder, outputs):
    """A model and its trainer after two epochs of four. The recorded outputs are those after all four."""
    model = MODELS["layer"]()
    trainer = trainer_of(model)
    for epoch in range(4):
        if epoch == 2:
            torch.save({"model": model.state_dict(), "trainer": trainer.state_dict()}, folder / "halfway.pt")
        trainer.epoch()
    outputs["halfway"] = model(inputs()).detach()


def _write_precisions(folder, outputs):
    for name in ("float64", "bfloat16", "float16"):
        model = fk.FCKAN(WIDTHS, dtype=getattr(torch, name))
        model.stages[0].branches[0].requires_grad_(False)
        fk.save(model, folder / f"{name}.frozen")
        outputs[name] = model.float()(inputs()).detach()


def _write_other_estimators(folder, outputs, settings):
    """Each as a file and as a pickle, on a table with text, dates and blanks."""
    frame, y = table(60)
    frame, rows = with_text_and_dates(frame), with_text_and_dates(new_rows())
    estimators = {
        "two_targets": FCKANRegressor(**settings).fit(frame, pd.DataFrame({"a": y, "b": np.cos(y)})),
        "narrowed": FCKANRegressor(max_iter=30, random_state=0).fit(frame, y).prune(threshold=0.05),
        "counts": FCKANRegressor(loss="poisson", monotonic_cst={"speed": 1}, **settings).fit(
            frame, y.round()
        ),
        "two_classes": FCKANClassifier(**settings).fit(frame, y > np.median(y)),
        "three_classes": FCKANClassifier(**settings).fit(frame, np.array(list("abc"))[y.argsort() % 3]),
        "two_labels": FCKANClassifier(**settings).fit(
            frame, np.stack([y > 16, np.cos(y) > 0], 1).astype(int)
        ),
    }
    for name, estimator in estimators.items():
        outputs[name] = torch.tensor(numbers_of(estimator, rows)).contiguous()
        fk.save(estimator, folder / f"{name}.estimator")
        (folder / f"{name}.estimator.pickle").write_bytes(pickle.dumps(estimator))


def numbers_of(estimator, rows):
    return getattr(estimator, "predict_proba", estimator.predict)(rows)


def _write_runs(folder, outputs):
    """The model that `fckan fit` writes, and a folder that `fckan train` can resume."""
    fckan = [sys.executable, "-m", "fckan_kernels"]
    with tempfile.TemporaryDirectory() as scratch:
        frame, y = table(60)
        with_text_and_dates(frame).assign(load=y).to_csv(Path(scratch, "table.csv"), index=False)
        fit = ["fit", f"{scratch}/table.csv", "--target", "load", "--no-formula", "--out", f"{scratch}/fit"]
        subprocess.run([*fckan, *fit], check=True)
        (folder / "command.estimator").write_bytes(Path(scratch, "fit/model.safetensors").read_bytes())
        estimator = fk.load(folder / "command.estimator")
        outputs["command"] = torch.tensor(estimator.predict(with_text_and_dates(new_rows())))
    _write_unfinished_run((folder / "unfinished.run").absolute())


def _write_unfinished_run(path):
    from fckan_kernels.cli.images import train
    from fckan_kernels.experiments.folder import RunFolder

    keep = RunFolder.keep

    def keep_and_stop(*arguments):
        keep(*arguments)
        raise InterruptedError

    RunFolder.keep = keep_and_stop
    try:
        with contextlib.suppress(InterruptedError):
            train(data_dir=Path("/data"), widths="3", epochs=3, out=path)
    finally:
        RunFolder.keep = keep
    (path / "curves.png").unlink()


def write(folder):
    folder.mkdir()
    torch.manual_seed(0)
    outputs = {}
    for name, model in _models():
        outputs[name] = model(inputs()).detach().contiguous()
        if isinstance(model, fk.Network):
            fk.save(model, folder / f"{name}.safetensors", extras={"name": name})
        if name in BUILDERS:
            torch.save(model.state_dict(), folder / f"{name}.state.pt")
        if name in CHANGED and name.startswith("conv"):
            fk.save(model[-1], folder / f"{name}.picture")
        torch.save(model, folder / f"{name}.model.pt")

    frame, y = table(60)
    settings = {"hidden_layer_sizes": (3,), "max_iter": 30, "random_state": 0}
    regressor = FCKANRegressor(**settings).fit(frame, y)
    classifier = FCKANClassifier(**settings).fit(frame, np.array(["low", "mid", "top"])[y.argsort() % 3])
    formulas = fk.discover(frame[["mass", "speed"]], frame.mass * frame.speed)
    outputs["regressor"] = torch.tensor(regressor.predict(new_rows()))
    outputs["classifier"] = torch.tensor(classifier.predict_proba(new_rows()))
    outputs["formulas"] = torch.tensor(formulas.evaluate(new_rows()[["mass", "speed"]]))
    for name, value in {"regressor": regressor, "classifier": classifier, "formulas": formulas}.items():
        (folder / f"{name}.pickle").write_bytes(pickle.dumps(value))
    mixed = FCKANRegressor(**settings).fit(with_text_and_dates(frame), y)
    outputs["mixed"] = torch.tensor(mixed.predict(with_text_and_dates(new_rows())))
    fk.save(mixed, folder / "mixed.estimator")
    fk.save(conv := fk.FCKANConv1d(12, 6, 2, groups=2), folder / "signal.convolution")
    outputs["signal"] = conv(inputs()).detach()
    small = fk.KAN([2, 1], dtype=torch.float64)
    x = torch.tensor(frame[["speed", "gear"]].to_numpy())
    result = fk.fit(small, x, x[:, 0] / 20 + x[:, 1] ** 2)
    (folder / "result.pickle").write_bytes(
        pickle.dumps((result, fk.formula(small, x, names=["speed", "gear"])))
    )
    outputs["result"] = torch.tensor([result.rmse, result.steps])
    _write_training(folder, outputs)
    _write_precisions(folder, outputs)
    _write_other_estimators(folder, outputs, settings)
    _write_runs(folder, outputs)
    safetensors.torch.save_file(outputs, folder / "outputs")


if __name__ == "__main__":
    write(Path(sys.argv[1]))
