import runpy
from pathlib import Path

import pytest
import sympy
import torch

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture
def run(tmp_path, monkeypatch):
    """Runs an example in an empty folder, and returns its variables."""
    monkeypatch.chdir(tmp_path)
    return lambda name: runpy.run_path(str(EXAMPLES / name), run_name="__main__")


def test_the_table_is_fitted_drawn_and_explained(run, capsys):
    found = run("table.py")
    assert found["small"].score(found["test"], found["test_metres"]) > 0.99
    assert Path("braking.png").read_bytes().startswith(b"\x89PNG")
    printed = capsys.readouterr().out
    assert "speed_kmh" in printed
    assert "grip" in printed
    assert "price" not in printed


def test_poisson_is_solved_to_five_digits(run):
    assert run("poisson.py")["error"] < 1e-5


def test_the_arm_is_driven_from_c(run):
    found = run("export_to_c.py")
    torch.testing.assert_close(found["from_c"], found["model"](found["goal"]))
    assert (found["hand"](found["from_c"]) - found["goal"]).norm() < 2e-3


def test_the_transformer_learns_and_runs_in_eval_mode(run):
    found = run("transformer.py")
    assert found["right"].float().mean() > 0.9
    x, padding = torch.randn(2, 6, 32), torch.arange(6).expand(2, 6) > 3
    encoder = found["model"].encoder
    with torch.no_grad():
        outputs = [encoder.train(mode)(x, src_key_padding_mask=padding) for mode in (False, True)]
    torch.testing.assert_close(*outputs, atol=1e-4, rtol=0)


def test_the_formula_is_discovered(run, capsys):
    run("discover_formula.py")
    error, first, second, verdict = capsys.readouterr().out.splitlines()
    assert "looks like the law" in verdict
    assert float(error.split()[-1]) < 3e-4
    for line, law in ((first, "exp(sin(pi*x) + y**2)"), (second, "2*pi*sqrt(L/g)")):
        ratio = sympy.sympify(line.split("(RMSE")[0]) / sympy.sympify(law)
        assert float(ratio.subs({"x": 7.3, "y": 2, "L": 40, "g": 0.1})) == pytest.approx(1, abs=1e-2)


@pytest.mark.slow
def test_an_aot_inductor_package_runs_from_cpp(run):
    found = run("aot_inductor.py")
    torch.testing.assert_close(found["from_cpp"], found["expected"])
