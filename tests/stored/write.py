"""Write what a user can store, with its outputs: `python -m tests.stored.write FOLDER`.

Run it once for each release that changes a format, on that release's code. Earlier folders never change.
"""

import pickle
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import safetensors.torch
import torch
from torch import nn

import fckan_kernels as fk
from fckan_kernels.estimators import FCKANClassifier, FCKANRegressor
from fckan_kernels.functions import BSpline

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
    **{
        name: lambda name=name: fk.preset(name, WIDTHS)
        for name in ("bsrbf_kan", "fast_kan", "pykan", "wav_kan", "spline_mlp")
    },
    "conv": lambda: nn.Sequential(nn.Unflatten(1, (1, 3)), fk.FCKANConv1d(1, 2, 2), nn.Flatten()),
    "grouped": lambda: nn.Sequential(nn.Unflatten(1, (3, 1, 1)), fk.FCKANConv2d(3, 3, 1, groups=3)),
    "activation": lambda: nn.Sequential(nn.Linear(3, 4), fk.KANActivation(4, groups=2)),
    "inside": lambda: nn.Sequential(nn.Linear(3, 4), fk.KANLayer(4, 2)),
}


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


def write(folder):
    folder.mkdir()
    torch.manual_seed(0)
    outputs = {}
    for name, model in _models():
        outputs[name] = model(inputs()).detach().contiguous()
        if isinstance(model, fk.Network):
            fk.save(model, folder / f"{name}.safetensors", extras={"name": name})
        if name in MODELS:
            torch.save(model.state_dict(), folder / f"{name}.state.pt")
        torch.save(model, folder / f"{name}.model.pt")

    frame, y = table(60)
    settings = {"hidden_layer_sizes": (3,), "max_iter": 30, "random_state": 0}
    regressor = FCKANRegressor(**settings).fit(frame, y)
    classifier = FCKANClassifier(**settings).fit(frame, np.array(["low", "mid", "top"])[y.argsort() % 3])
    formulas = fk.discover(frame[["mass", "speed"]], frame.mass * frame.speed, [2, (0, 1)])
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
    safetensors.torch.save_file(outputs, folder / "outputs")


if __name__ == "__main__":
    write(Path(sys.argv[1]))
