"""Every kernel compiles for real GPUs, with no spills, within shared memory, and on the tensor cores."""

import itertools
from dataclasses import replace

import pytest
import torch
from torch.utils._pytree import tree_map_only

from fckan_kernels.functions import BSpline, Chebyshev, ReLUBump
from fckan_kernels.functions.combiners import ELEMENTWISE
from tests.kernels import test_combine, test_contraction, test_edge_sum
from tests.kernels.harness import BF16, F16, F32, F64, call, label

backend = pytest.importorskip("fckan_kernels.backends.triton")
compiler = pytest.importorskip("tests.triton.compiler")

ARCHITECTURES = (80, 89, 90, 100)
OTHERS = (75, "gfx90a", "gfx1100")  # on which the vendor's BLAS does the matrix products
BASES = test_contraction.BASES
DENSE = {"dense._forward", "dense._input_gradient", "dense._weight_gradients"}
PRODUCTS = {*DENSE, "local._weight_gradient"}
# These run only inside a shared launch, which test_launches.py compiles.
PLANS = {
    name for name in compiler.kernel_names() if name.startswith(("plan", "node_steps", "sums._add_stacks"))
}


def on_meta(operator, *arguments, offset=0):
    def moved(tensor):
        memory = torch.empty(tensor.numel() + offset, dtype=tensor.dtype, device="meta")
        return memory[offset:].view_as(tensor)

    return call(backend, operator, tree_map_only(torch.Tensor, moved, arguments))


def compiled(architecture, calls, offset=0):
    """The names of the kernels that the `calls` of operators launch, once each is checked."""
    with compiler.compiling_for(architecture) as driver:
        results = [on_meta(*arguments, offset=offset) for arguments in calls]
    return checked(driver, results[0][0].dtype)


def checked(driver, dtype=F32):
    """Triton itself refuses a kernel that needs more shared memory than the architecture has."""
    assert driver.binaries
    # Only the data-centre GPUs have float64 tensor cores, and Triton uses those of two.
    tensor_cores = driver.architecture in ((80, 90) if dtype is F64 else ARCHITECTURES)
    for binary in driver.binaries:
        assert not binary.spills(), binary.name
        if binary.name in PRODUCTS and tensor_cores:
            assert binary.uses_tensor_cores(), binary.name
    return {binary.name for binary in driver.binaries}


def contraction(function, shape, dtype=F32, derivative=0):
    """The calls of both passes, as the next three also give."""
    with torch.device("meta"):
        case = test_contraction.make(function, shape, dtype)
    case = replace(case, factor=case.x, derivative=derivative) if derivative else case
    return [case.forward(), case.backward()]


def edge_sum(name, shape, dtype=F32, derivative=None):
    with torch.device("meta"):
        case = test_edge_sum.make(name, shape, dtype)
    more = (case.x, derivative) if derivative else ()
    return [(*case.forward(), *more), (*case.backward(), *more)]


def combiner(name, count, shape=(1031, 67), dtype=F32, derivative=0):
    branches, coefficients, bias, grad_output = test_combine.make(name, count, shape, dtype)
    directions = [branches] * derivative
    return [
        ("combine.forward", branches, coefficients, bias, name, directions),
        ("combine.backward", grad_output, branches, coefficients, name, True, directions),
    ]


def activation(function, shape=(512, 8, 96), dtype=F32):
    rows, groups, width = shape
    x, weight = torch.empty(rows, groups * width, dtype=dtype), torch.empty(groups, function.coefficients)
    return [
        ("activation.forward", x, x, weight, torch.empty(groups, 2), function),
        ("activation.backward", x, x, weight, torch.empty(groups, 2), function, True, True),
    ]


def rational(dtype=F32):
    x, weights = torch.empty(512, 768, dtype=dtype), (torch.empty(1, 6), torch.empty(8, 4))
    return [
        ("rational.forward", x, *weights, False),
        ("rational.backward", x, x, *weights, False, True, True),
    ]


def in_groups(calls, groups=3):
    return tree_map_only(torch.Tensor, lambda tensor: tensor.expand(groups, *tensor.shape), calls)


def sweep(*axes, default=()):
    """Every combination. Only those in `default` run without `-m slow`."""
    return [
        pytest.param(*values, marks=[] if values in default else [pytest.mark.slow], id=label(values))
        for values in itertools.product(*axes)
    ]


def without_products(dtype):
    return [
        *contraction(BSpline(1000), (67, 5, 19), dtype),
        *edge_sum("dog", (64, 784, 64), dtype),
        *combiner("learned", 2, dtype=dtype),
        *activation(BSpline(), dtype=dtype),
        in_groups(combiner("cubic", 2, (5, 3), dtype, derivative=1))[1],
    ]


@pytest.mark.parametrize("architecture", sweep(ARCHITECTURES, default=[(90,)]))
def test_every_kernel_compiles(architecture):
    calls = contraction(BSpline(), (64, 784, 64)) + contraction(BASES["rbf"], (1024, 512, 512), BF16)
    assert compiled(architecture, calls + without_products(F32)) == compiler.kernel_names() - PLANS


@pytest.mark.parametrize(
    ("architecture", "dtype"), sweep(OTHERS, [F32, BF16, F16, F64], default=[(a, F32) for a in OTHERS])
)
def test_turing_and_amd_leave_the_products_to_their_blas(architecture, dtype):
    calls = contraction(BSpline(), (64, 784, 64), dtype) + edge_sum("dog", (64, 784, 64), dtype)
    assert not compiled(architecture, calls + combiner("learned", 2, dtype=dtype)) & DENSE


@pytest.mark.parametrize(("architecture", "dtype"), sweep(OTHERS, [F32, BF16, F64]))
def test_every_other_kernel_compiles_for_turing_and_amd(architecture, dtype):
    calls = contraction(BSpline(), (64, 784, 64), dtype, derivative=1) + without_products(dtype)
    assert compiled(architecture, calls) == compiler.kernel_names() - PLANS - DENSE


@pytest.mark.parametrize(
    ("architecture", "dtype", "step"),
    sweep([*ARCHITECTURES, *OTHERS], [F32, F64], [1, 5], default=[(89, F32, 5)]),
)
def test_every_formula_compiles_at_low_and_high_orders(architecture, dtype, step):
    with compiler.compiling_for(architecture) as driver:
        compiler.launch_every_formula(dtype, step)
    assert driver.launched == ["compiler._every_formula"]


@pytest.mark.parametrize(("architecture", "name"), sweep([*ARCHITECTURES, *OTHERS], BASES))
def test_every_basis_compiles_at_odd_sizes(architecture, name):
    compiled(architecture, contraction(BASES[name], (301, 37, 67)))


@pytest.mark.parametrize(
    ("architecture", "dtype"), sweep([*ARCHITECTURES, *OTHERS], [F32, BF16, F64], default=[(90, BF16)])
)
def test_the_rational_curve_compiles(architecture, dtype):
    compiled(architecture, rational(dtype))


@pytest.mark.parametrize(("architecture", "dtype"), sweep(ARCHITECTURES, [F32, BF16, F64]))
def test_the_gelu_base_term_compiles(architecture, dtype):
    cases = [(BSpline(), (4096, 784, 64)), (BSpline(1000), (67, 5, 19)), (BASES["rbf"], (1024, 512, 512))]
    for function, shape in cases:
        compiled(architecture, contraction(function.with_base("gelu"), shape, dtype))


@pytest.mark.parametrize(("architecture", "name"), sweep([*ARCHITECTURES, *OTHERS], test_edge_sum.WAVELETS))
def test_every_wavelet_compiles_at_odd_sizes_and_misaligned(architecture, name):
    compiled(architecture, edge_sum(name, (301, 37, 67)), offset=1)


@pytest.mark.parametrize(("architecture", "dtype"), sweep(ARCHITECTURES, [F32, F64]))
def test_sizes_of_one_compile_misaligned(architecture, dtype):
    calls = contraction(BSpline(), (1, 1, 1), dtype) + edge_sum("dog", (1, 1, 1), dtype)
    compiled(architecture, calls + combiner("cubic", 2, (1, 1), dtype), offset=1)


@pytest.mark.parametrize(("architecture", "name", "order"), sweep(ARCHITECTURES, [*BASES, "quintic"], [1, 4]))
def test_the_derivatives_of_every_basis_compile(architecture, name, order):
    compiled(architecture, contraction(BASES.get(name, BSpline(5, 5)), (4096, 16, 64), derivative=order))


@pytest.mark.parametrize(
    ("architecture", "name", "order"),
    sweep(
        ARCHITECTURES, test_edge_sum.WAVELETS, [(1, 0), (4, 0), (1, 1), (0, 4)], default=[(80, "dog", (1, 1))]
    ),
)
def test_the_derivatives_of_every_wavelet_compile(architecture, name, order):
    compiled(architecture, edge_sum(name, (4096, 16, 64), derivative=order))


@pytest.mark.parametrize(
    ("architecture", "name"), sweep(ARCHITECTURES, ["depthwise", "ensemble", "per_sample"])
)
def test_groups_compile(architecture, name):
    shape = {"depthwise": (8192, 9, 1), "ensemble": (256, 32, 32), "per_sample": (1, 16, 16)}[name]
    calls = contraction(BSpline(), shape) + edge_sum("dog", shape) + contraction(BSpline(300), shape)
    assert compiled(architecture, in_groups(calls, 10)) == {"groups._run_groups"}


@pytest.mark.parametrize(
    ("architecture", "precision", "shape"),
    sweep(
        ARCHITECTURES,
        [F32, "tf32", BF16, F16, F64],
        [(3, 70, 1), (65536, 8, 8), (1024, 64, 64), (4096, 784, 64), (4099, 131, 101), (1024, 512, 512)],
    ),
)
def test_every_size_class_compiles_in_every_precision(architecture, precision, shape, request):
    dtype = F32 if precision == "tf32" else precision
    request.addfinalizer(lambda: torch.set_float32_matmul_precision("highest"))
    torch.set_float32_matmul_precision("high" if precision == "tf32" else "highest")
    compiled(architecture, contraction(BSpline(), shape, dtype))
    if precision != "tf32":
        compiled(architecture, edge_sum("dog", shape, dtype))


@pytest.mark.slow
@pytest.mark.parametrize("architecture", ARCHITECTURES)
@pytest.mark.parametrize(
    "function",
    [
        BSpline(5, 8),
        BSpline(5, 8, uneven=True),
        BSpline(100),
        BSpline(10_000, uneven=True),
        ReLUBump(300),
        Chebyshev(256),
    ],
    ids=lambda function: f"{function.name}{function.coefficients}",
)
def test_the_largest_settings_compile(function, architecture):
    compiled(architecture, contraction(function, (4096, 64, 64)))


@pytest.mark.parametrize(
    ("architecture", "name", "size"),
    sweep(ARCHITECTURES, ELEMENTWISE, [(4, 0), (16, 0), (16, 1), (3, 4)], default=[(90, "max", (4, 0))]),
)
def test_every_combiner_compiles(architecture, name, size):
    compiled(architecture, combiner(name, size[0], derivative=size[1]))


@pytest.mark.parametrize(("architecture", "passes"), sweep([100, 103], [1, 2], default=[(100, 1)]))
def test_no_product_is_pipelined_on_b200_and_b300(architecture, passes):
    with compiler.compiling_for(architecture) as driver:
        for arguments in contraction(BSpline(), (4096, 784, 64), BF16)[:passes]:
            on_meta(*arguments)
    assert {binary.stages for binary in driver.binaries} == {1}
    assert any("UTC" in binary.dump("-sass") for binary in driver.binaries)  # the instructions at fault
    assert not any(binary.spills() for binary in driver.binaries)
