import numpy as np
import pytest
import sympy
import torch

import fckan_kernels as fk
from tests.symbolic.common import uniform

a, b, c = sympy.symbols("a b c")


@pytest.mark.parametrize(
    "text",
    [
        "a * exp(-b)",
        "a + sin(a) + a^2 - 3",
        "a*b*c/(1 + b**2)",
        "sqrt(a^2 + log(c)^2) * 2^b",
        "a**b - pi",
        "7",
    ],
)
def test_the_network_equals_the_formula_as_text_and_from_sympy(text):
    x, expression = uniform(50, 3, 0.5, 3), sympy.sympify(text)
    wanted = torch.as_tensor(sympy.lambdify((a, b, c), expression)(*x.numpy().T)).double().expand(50)
    for given, free in ((text, True), (expression, False)):
        torch.testing.assert_close(fk.from_formula(given, x, names=list("abc"), free=free)(x)[:, 0], wanted)


def test_several_outputs_and_odd_names():
    x = uniform(50, 3).float()
    model = fk.from_formula(["`a-b` * lambda", "e + 1e-1"], x, names=["a-b", "lambda", "e"])
    torch.testing.assert_close(model(x), torch.stack([x[:, 0] * x[:, 1], x[:, 2] + 0.1], dim=1))


def test_its_numbers_train_and_formula_reads_them_back():
    x = uniform(200, 2, 0.5, 2)
    y = 3 * x[:, 0] * torch.exp(-2 * x[:, 1])
    model = fk.from_formula("a * exp(-b)", x, names=["a", "b"], free=False)
    fk.fit(model, x, y)
    assert fk.formula(model, x, y, names=["a", "b"]) == [3 * a * sympy.exp(-2 * b)]


def test_free_edges_learn_what_the_formula_lacks():
    x = uniform(200, 2)
    model = fk.from_formula("sin(x1)", x)
    assert fk.fit(model, x, x[:, 0].sin() + x[:, 1] ** 2, steps=20).rmse < 1e-3


def test_named_constants_are_where_the_numbers_start():
    t = uniform(200, 1, 0.5, 2)
    model = fk.from_formula("c * t^n + d", t, names=["t"], constants={"c": 1, "n": 2, "d": 0}, free=False)
    torch.testing.assert_close(model(t), t**2)
    assert fk.fit(model, t, 3 * t**1.4 + 1).rmse < 1e-6


@pytest.mark.parametrize(("start", "exponent"), [(1, 1.7), (2, 1.5)])
def test_a_named_exponent_trains_on_a_base_that_starts_at_zero(start, exponent):
    t = torch.linspace(0, 5, 60, dtype=torch.float64)[:, None]
    model = fk.from_formula("c * t^n", t, names=["t"], constants={"c": 1, "n": start}, free=False)
    torch.testing.assert_close(model(t), t**start)
    assert fk.fit(model, t, 2 * t**exponent).rmse < 1e-3


def test_a_root_that_leaves_its_domain_is_read_back():
    t = torch.linspace(0, 5, 60)[:, None]
    model = fk.from_formula("sqrt(x1 - 1e-4)", t + 1, free=False)
    assert fk.formula(model, t).relative_error[0] < 1e-3


def test_constants_without_values_are_refused():
    with pytest.raises(TypeError, match="starting value"):
        fk.from_formula("k * x1", torch.ones(3), constants=["k"])


@pytest.mark.parametrize(
    ("constants", "message"), [({"t": 1}, "it is both"), ({"k": np.nan}, "finite number")]
)
def test_a_bad_constant_is_named(constants, message):
    with pytest.raises(ValueError, match=message):
        fk.from_formula("k * t", torch.ones(3), names=["t"], constants=constants)


def test_spare_nodes_learn_a_missing_dimension():
    x = uniform(400, 6)
    y = (x[:, :3] - x[:, 3:]).norm(dim=1)
    model = fk.from_formula("sqrt((x1 - x4)^2 + (x2 - x5)^2)", x)
    assert fk.fit(model, x, y, steps=40).rmse < 0.1 * y.std()


def test_parts_past_float32_get_float64_or_an_error():
    x = np.linspace(60, 120, 50)
    model = fk.from_formula("a^3/(exp(a)-1)", x, names=["a"])
    np.testing.assert_allclose(model(torch.tensor(x)[:, None]).detach()[:, 0], x**3 / np.expm1(x))
    with pytest.raises(ValueError, match="float32"):
        fk.from_formula("a^3/(exp(a)-1)", torch.tensor(x).float(), names=["a"])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("open('{path}', 'w')", "functions of one argument"),
        ("a.real", "functions of one argument"),
        ("print(a)", "a function among"),
        ("a + z", "got 'z'"),
        ("2a +", "a formula such as"),
        ("log(a)", "finite on x"),
        ("9**9**9**9", "finite on x"),
        ("a" + "+a" * 6000, "at most 10,000 characters"),
    ],
    ids=lambda value: value[:12],
)
def test_text_that_is_no_mathematics_is_refused_and_not_run(text, message, tmp_path):
    with pytest.raises(ValueError, match=message):
        fk.from_formula(text.format(path=tmp_path / "made"), torch.tensor([-1.0, 1.0]), names=["a"])
    assert not list(tmp_path.iterdir())
