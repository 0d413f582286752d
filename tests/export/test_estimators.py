import functools
import json
import warnings

import numpy as np
import pandas as pd
import pytest
import torch

import fckan_kernels as fk
from fckan_kernels.estimators import FCKANClassifier, FCKANRegressor
from fckan_kernels.tables.columns import read_columns

from ..experiments.conftest import fckan  # noqa: F401 (a fixture)
from .compiled import STRICT, call, compile_with

HOSTILE = 'a*/ #error /* ??/\n"@\\ é'


def table(rows, seed, spread=1):
    """Columns that need each kind of feature and scale. Floats hold them exactly, as they do in C."""
    random = np.random.default_rng(seed)
    numbers = {
        "offset": 1e6 + spread * random.normal(size=rows),
        "tail": random.permutation(np.geomspace(0.1**spread, 100**spread, rows)) - spread,
        "groups": random.normal(size=rows) + 1e4 * random.integers(2, size=rows),
        "gaps": np.where(random.random(rows) < 0.2, np.nan, random.normal(size=rows)),
    }
    frame = pd.DataFrame(numbers).astype(np.float32).astype(float)
    frame[HOSTILE] = random.choice([HOSTILE, "b", "c", None, "new"][: 3 + spread], rows)
    frame["day"] = pd.Timestamp("2020-01-01") + pd.to_timedelta(random.integers(900, size=rows), "D")
    y = np.sin(frame["offset"] - 1e6) + frame["gaps"].fillna(1) ** 2 + (frame[HOSTILE] == "b")
    return frame, y.to_numpy()


@functools.cache
def fitted(kind):
    frame, y = table(200, 0)
    estimator, target = {
        "regressor": (FCKANRegressor, np.stack([1e4 + 50 * y, 1e-3 * y.clip(min=1) - 1e-3], 1)),
        "counts": (
            functools.partial(FCKANRegressor, loss="poisson", monotonic_cst={"tail": 1}),
            np.exp(np.c_[y, -y]),
        ),
        "binary": (FCKANClassifier, y > 1),
        "classes": (FCKANClassifier, np.array(["low", HOSTILE, "high"])[np.digitize(y, [0.7, 2])]),
        "labels": (FCKANClassifier, np.stack([y > 1, y > 2], 1).astype(int)),
    }[kind]
    found = estimator(3, max_iter=3, early_stopping=False, random_state=0).fit(frame, target)
    z = torch.rand(9, found.model_.in_features, dtype=torch.float64)
    assert found.model_(z).std(0).min() > 1e-3  # the network has a say
    return found


def cells_and_predictions(estimator):
    frame = table(100, 1, spread=2)[0]
    with warnings.catch_warnings(action="ignore"):  # of the new category
        predict = getattr(estimator, "predict_proba", estimator.predict)
        return read_columns(estimator.columns_, frame).astype(np.float32), predict(frame)


def assert_near(found, expected):
    assert found.shape == expected.shape
    assert (abs(found - expected).max(0) <= 1e-5 * abs(expected).max(0)).all()


@pytest.mark.parametrize("kind", ["regressor", "counts", "binary", "classes", "labels"])
def test_c_predicts_as_the_estimator_does(tmp_path, kind):
    estimator = fitted(kind)
    assert any(each.knots for each in estimator.scales_) and any(each.period for each in estimator.features_)
    assert any(each.log_shift is not None for each in estimator.scales_)
    cells, expected = cells_and_predictions(estimator)
    fk.export_c(estimator, tmp_path / "net.c")
    assert_near(call(tmp_path / "net.c", cells, level="-O0").numpy(), expected)
    compile_with("g++", "-xc++", *STRICT, "-fsyntax-only", "-include", tmp_path / "net.h", tmp_path / "net.c")
    (line,) = (line for line in (tmp_path / "net.h").read_text("ascii").splitlines() if "x[4]" in line)
    assert json.loads(line.split(": ", 1)[1].removesuffix(":")) == HOSTILE


def test_c_does_not_pass_off_a_nan_as_the_least_prediction(tmp_path):
    x = np.random.default_rng(0).normal(size=(100, 2))
    estimator = FCKANRegressor(2, max_iter=3, random_state=0).fit(x, x.sum(1).clip(min=0))
    fk.export_c(estimator, tmp_path / "net.c")
    # Both columns raise the prediction, so opposite infinities leave it undefined.
    y = call(tmp_path / "net.c", np.float32([[-9, -9], [np.inf, -np.inf]]), level="-O0")
    assert y[0] == 0 and y[1].isnan()


def run_onnx(path, x):
    session = pytest.importorskip("onnxruntime").InferenceSession(path, providers=["CPUExecutionProvider"])
    return session.run(["y"], {"x": x})[0], session.get_modelmeta().custom_metadata_map


@pytest.mark.parametrize(
    "kind",
    [
        "classes",
        *(pytest.param(k, marks=pytest.mark.slow) for k in ("regressor", "counts", "binary", "labels")),
    ],
)
def test_the_command_exports_a_saved_estimator(fckan, tmp_path, kind):  # noqa: F811
    estimator = fitted(kind)
    cells, expected = cells_and_predictions(estimator)
    (tmp_path / "run").mkdir()
    fk.save(estimator, "run/model.safetensors")
    assert fckan("export run net.c")[0] == fckan("export run net.onnx")[0] == 0
    assert_near(call(tmp_path / "net.c", cells, level="-O0").numpy(), expected)
    found, metadata = run_onnx("net.onnx", cells)
    assert_near(found, expected)
    assert json.loads(metadata["columns"])[4]["name"] == HOSTILE


def test_the_command_exports_a_network_and_names_a_wrong_suffix(fckan):  # noqa: F811
    model, x = fk.KANLayer(2, 3, "base").double(), np.ones((1, 2), np.float32)
    fk.save(model, "model.safetensors")
    assert fckan("export model.safetensors net.onnx")[0] == 0
    assert_near(run_onnx("net.onnx", x)[0], model(torch.ones(1, 2).double()).detach().numpy())
    status, _, errors = fckan("export model.safetensors net.rs")
    assert status == 1 and "'.rs'" in errors
