"""What each release stored still opens, gives its outputs, and can be worked on."""

import copy
import json
import pickle
import shutil
from pathlib import Path

import pytest
import safetensors.torch
import torch

import fckan_kernels as fk

from ..experiments.conftest import fckan, offline  # noqa: F401 (fixtures)
from .write import (
    BUILDERS,
    MODELS,
    OWN_FUNCTIONS,
    inputs,
    new_rows,
    numbers_of,
    picture,
    trainer_of,
    with_text_and_dates,
)


def each(pattern):
    paths = sorted(Path(__file__).parent.glob(f"format*/{pattern}"))
    assert paths
    return pytest.mark.parametrize("path", paths, ids=lambda path: f"{path.parent.name}/{path.name}")


def name_of(path):
    return path.name.split(".")[0]


def assert_recorded(values, path):
    recorded = safetensors.torch.load_file(path.with_name("outputs"))[name_of(path)]
    torch.testing.assert_close(torch.as_tensor(values), recorded)


@each("*.safetensors")
def test_a_model_file_gives_its_outputs(path):
    assert_recorded(fk.load(path, functions=OWN_FUNCTIONS)(inputs()), path)
    assert fk.load_extras(path) == {"name": name_of(path)}


@each("*.state.pt")
def test_a_state_dict_loads_strictly_and_gives_its_outputs(path):
    model = BUILDERS[name_of(path)]().eval()
    model.load_state_dict(torch.load(path))
    assert_recorded(model(inputs()), path)


@each("*.model.pt")
def test_a_pickled_model_gives_its_outputs_and_trains_on(path, tmp_path):
    model = torch.load(path, weights_only=False)
    assert_recorded(model(inputs()), path)
    twin = copy.deepcopy(model)
    twin.load_state_dict(model.state_dict())
    assert_recorded(twin.double()(inputs().double()).float(), path)
    if isinstance(model, fk.Network):
        fk.save(model, tmp_path / "again")
        assert_recorded(fk.load(tmp_path / "again", functions=OWN_FUNCTIONS)(inputs()), path)
    assert "(" in repr(model)
    model.train()(inputs()).sum().backward()
    assert all(parameter.grad is not None for parameter in model.parameters())


@each("regressor.pickle")
def test_a_pickled_regressor_predicts_as_it_did(path):
    regressor = pickle.loads(path.read_bytes())
    assert_recorded(regressor.predict(new_rows()), path)
    assert_recorded(pickle.loads(pickle.dumps(regressor)).predict(new_rows()), path)
    assert_recorded(regressor.prune(threshold=0).predict(new_rows()), path)


@each("classifier.pickle")
def test_a_pickled_classifier_predicts_as_it_did(path):
    classifier = pickle.loads(path.read_bytes())
    assert_recorded(classifier.predict_proba(new_rows()), path)
    assert set(classifier.predict(new_rows())) <= {"low", "mid", "top"}


@each("formulas.pickle")
def test_pickled_formulas_evaluate_and_print(path):
    formulas = pickle.loads(path.read_bytes())
    assert_recorded(formulas.evaluate(new_rows()[["mass", "speed"]]), path)
    assert str(formulas[0]) in str(formulas)


@each("*.estimator")
def test_a_saved_estimator_predicts_as_it_did(path):
    assert_recorded(numbers_of(fk.load(path), with_text_and_dates(new_rows())), path)


@each("*.estimator.pickle")
def test_a_pickled_estimator_of_a_mixed_table_predicts_as_it_did_and_can_be_saved(path, tmp_path):
    estimator, rows = pickle.loads(path.read_bytes()), with_text_and_dates(new_rows())
    assert_recorded(numbers_of(estimator, rows), path)
    fk.save(estimator, tmp_path / "again")
    assert_recorded(numbers_of(fk.load(tmp_path / "again"), rows), path)


@each("*.convolution")
def test_a_saved_convolution_gives_its_outputs(path):
    assert_recorded(fk.load(path)(inputs()), path)


@each("*.picture")
def test_a_saved_convolution_with_a_grid_for_each_tap_gives_its_outputs(path):
    assert_recorded(picture(fk.load(path))(inputs()), path)


@each("*.frozen")
def test_a_model_file_keeps_its_dtype_and_its_frozen_parameters(path):
    model = fk.load(path)
    assert {each.dtype for each in model.parameters()} == {getattr(torch, name_of(path))}
    frozen = {name for name, each in model.named_parameters() if not each.requires_grad}
    assert frozen == {name for name, _ in model.named_parameters() if ".branches.0." in name}
    assert_recorded(model.float()(inputs()), path)


@each("result.pickle")
def test_a_pickled_fit_and_a_networks_formula_open(path):
    result, formulas = pickle.loads(path.read_bytes())
    assert_recorded([result.rmse, result.steps], path)
    rows = new_rows()[["speed", "gear"]]
    exact = torch.tensor((rows.speed / 20 + rows.gear**2).to_numpy())
    torch.testing.assert_close(torch.tensor(formulas.evaluate(rows)).flatten(), exact, rtol=1e-3, atol=0)


@each("halfway.pt")
def test_a_trainers_state_continues_to_the_same_model(path):
    state, model = torch.load(path), MODELS["layer"]()
    trainer = trainer_of(model)
    model.load_state_dict(state["model"])
    trainer.load_state_dict(state["trainer"])
    trainer.epoch(), trainer.epoch()
    assert_recorded(model(inputs()), path)


@each("unfinished.run")
def test_an_unfinished_run_resumes(path, fckan):  # noqa: F811
    shutil.copytree(path, "run")
    before = json.loads(Path("run/metrics.json").read_text())["history"]["train_loss"]
    assert fckan("train --resume --out run")[0] == 0
    first, second, third = json.loads(Path("run/metrics.json").read_text())["history"]["train_loss"]
    assert [first] == before and third < second < first
