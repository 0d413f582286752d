import numpy as np
import pytest
import sympy
import torch

from fckan_kernels.functions.elementary import ELEMENTARY
from fckan_kernels.symbolic.expressions.convert import to_sympy, to_tree
from fckan_kernels.symbolic.expressions.program import Program
from fckan_kernels.symbolic.expressions.sample import Sample
from fckan_kernels.symbolic.expressions.simplify import multiplied_out, simplify
from fckan_kernels.symbolic.from_network.curve import fit_shapes

x, z = sympy.symbols("x z")
POINTS = np.linspace(-1, 1, 300)
COLUMNS = {x: np.linspace(0.1, 0.9, 7), z: np.linspace(2, 1, 7)}
TANGLED = [
    "1.5*sin(2.1*x + 4.0) - 0.3*cos(-1.2*z + 8.0) + tan(0.5*x)*tanh(0.7*z + 0.1)",
    "(2.0*x + 3.0*z + 1.0)**1.7 / (-4.0*x - 1.0)**3 + log(5.0 - 2.0*z) + Abs(0.5 - 3.0*x)",
    "(2.0*x + 1.0)*(0.5 - 3.0*z)**2*exp(-0.4*x) + asin(0.9*x) + atan(1.1*z) + atanh(0.8*x)*cosh(0.3*z)",
    "Max(2.0*x, 0.6*z) + Min(1.1*x, 0.2*z) + 2.0*pi",
]


@pytest.mark.parametrize(
    ("text", "name"),
    [
        ("3", "a constant"),
        ("2*x - 1", "a line"),
        ("x + x**2/100000", "a line"),
        ("(x - 0.3)**2", "u**2"),
        ("-(x + 0.2)**3", "u**3"),
        ("exp(-2*x)", "exp(u)"),
        ("log(x + 1.1)", "log(u)"),
        ("sqrt(1.05 - x)", "sqrt(u)"),
        ("1/(x - 1.5)", "1/u"),
        ("1/(x + 2)**2", "u**(-2)"),
        ("(x + 1.1)**1.4", "u**p"),
        ("abs(x - 0.25)", "Abs(u)"),
        ("cos(2*x)", "sin(u)"),
        ("sin(17*x + 1)", "sin(u)"),
        ("1/(1 + exp(-6*x + 1))", "tanh(u)"),
        ("exp(-9*(x - 0.2)**2)", "exp(-u**2)"),
        ("1/(1 + 25*x**2)", "1/(u**2 + 1)"),
        ("tan(1.3*x)", "tan(u)"),
        ("asin(0.95*x)", "asin(u)"),
        ("atan(4*x)", "atan(u)"),
        ("x + sin(5*x)", "sin(u) plus a line"),
        ("x**3 - x", "u**3 plus a line"),
        ("x**4 - x**2 + x/5", "u**4 plus a parabola"),
        ("sin(exp(2*x))", "sin(u) of an exponential"),
    ],
)
def test_the_simplest_shape_that_fits_comes_first(text, name):
    (y,) = Program([sympy.sympify(text)])({x: POINTS})
    spread = y.std() or 1
    best = fit_shapes(POINTS, y, np.full(300, 1 / spread), (-1, 1), 0.01, True)[0]
    assert best.shape.name == name
    assert np.std(Program([best.of(x)])({x: POINTS})[0] - y) < 1e-3 * spread


def test_every_shape_is_defined_on_the_whole_span():
    wider = np.linspace(-1.2, 1.2, 50)
    for each in fit_shapes(POINTS, np.sqrt(POINTS + 1), np.ones(300), (-1.2, 1.2), 1e-6, True):
        assert np.isfinite(Program([each.of(x)])({x: wider})).all(), each.shape.name


@pytest.mark.parametrize("text", TANGLED)
def test_a_program_has_sympys_values_and_true_slopes(text):
    expression = sympy.sympify(text)
    program = Program([expression])
    values, slopes = program.jacobian(COLUMNS, program.constants)
    np.testing.assert_allclose(values[0], sympy.lambdify((x, z), expression)(*COLUMNS.values()))
    for slope, step in zip(slopes, 1e-6 * np.eye(len(slopes)), strict=True):
        above, below = (program(COLUMNS, program.constants + sign * step) for sign in (1, -1))
        np.testing.assert_allclose(slope, (above - below) / 2e-6, atol=1e-6)


@pytest.mark.parametrize(
    "text",
    [
        *TANGLED[:3],
        "exp(1.5*log(2.0/x) - z*log(1/x)) + 2.0*log(3.0*z**2) + 1.0",
        "0.7*log(2.0*z**2*(x + 3.0)*(1.0 + x*z)**-1.7)**3 + log(3.0/x**1.3)**2",
    ],
)
def test_rewriting_keeps_the_value(text):
    expression, never = sympy.sympify(text), np.zeros(2, dtype=bool)
    sample = Sample(np.array(list(COLUMNS.values())), COLUMNS[x], np.ones(7), never, never)
    tree = simplify(to_tree(expression, [x, z]), sample)
    rewritten = [to_sympy(each, [x, z], never) for each in (tree, multiplied_out(tree, sample))]
    before, *after = Program([expression, *rewritten])(COLUMNS)
    np.testing.assert_allclose(after, [before, before])


@pytest.mark.parametrize("function", ELEMENTARY.values(), ids=list(ELEMENTARY))
def test_a_functions_numpy_forms_agree_with_pytorch(function):
    u = torch.tensor(COLUMNS[x], requires_grad=True)
    values = function.numpy(COLUMNS[x])
    np.testing.assert_allclose(values, function(u).detach())
    np.testing.assert_allclose(
        function.derivative(COLUMNS[x], values), *torch.autograd.grad(function(u).sum(), u)
    )
