"""Every kernel compiles for real GPUs, with no spills, within shared memory, and on the tensor cores."""

import itertools
from dataclasses import replace

import pytest
import torch
from torch.utils._pytree import tree_map_only

from fckan_kernels.functions import BSpline, Chebyshev, ReLUBump, SiLU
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

# The others have tests of their own, here and in test_launches.py.
OPERATORS = {
    name
    for name in compiler.kernel_names()
    if not name.startswith(("plan_kernel", "node_steps", "sums._add_stacks", "groups", "activation"))
}


def on_meta(operator, *arguments, offset=0):
    def moved(tensor):
        return torch.empty(tensor.numel() + offset, dtype=tensor.dtype, device="meta")[offset:].view_as(
            tensor
        )

    return call(backend, operator, tree_map_only(torch.Tensor, moved, arguments))


def compiled(case, architecture, offset=0):
    """The names of the kernels that both passes of `case` launch, once each is checked."""
    with compiler.compiling_for(architecture) as driver:
        for arguments in (case.forward(), case.backward()):
            on_meta(*arguments, offset=offset)
    return checked(driver, case.grad_output.dtype)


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


def contraction(function, shape, dtype=F32):
    with torch.device("meta"):
        return test_contraction.make(function, shape, dtype)


def edge_sum(name, shape, dtype=F32):
    with torch.device("meta"):
        return test_edge_sum.make(name, shape, dtype)


def combiner(name, count, architecture, shape=(1031, 67), dtype=F32):
    with compiler.compiling_for(architecture) as driver:
        test_combine.run(on_meta, name, *test_combine.make(name, count, shape, dtype))
    return checked(driver)


def spread(*axes):
    """Every combination on every architecture. One architecture of each runs by default, in rotation."""
    return [
        pytest.param(
            *values, architecture, marks=[] if (k + j) % len(ARCHITECTURES) == 0 else [pytest.mark.slow]
        )
        for k, values in enumerate(itertools.product(*axes))
        for j, architecture in enumerate(ARCHITECTURES)
    ]


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_every_kernel_compiles_for_every_architecture(architecture):
    names = compiled(contraction(BSpline(), (64, 784, 64)), architecture)
    names |= compiled(contraction(BSpline(1000), (67, 5, 19)), architecture)
    names |= compiled(contraction(BSpline(), (1024, 512, 512), BF16), architecture)
    names |= compiled(edge_sum("dog", (64, 784, 64)), architecture)
    names |= combiner("learned", 2, architecture)
    assert names == OPERATORS


@pytest.mark.parametrize("dtype", [F32, BF16, F16, F64], ids=label)
@pytest.mark.parametrize("architecture", OTHERS)
def test_turing_and_amd_leave_the_products_to_their_blas(architecture, dtype):
    case = contraction(BSpline(), (64, 784, 64), dtype)
    names = compiled(case, architecture) | compiled(replace(case, factor=case.x, derivative=1), architecture)
    names |= compiled(contraction(BSpline(1000), (67, 5, 67), dtype), architecture)
    names |= compiled(edge_sum("dog", (64, 784, 64), dtype), architecture)
    names |= combiner("learned", 2, architecture, dtype=dtype)
    assert names == OPERATORS - DENSE


@pytest.mark.parametrize(("name", "architecture"), spread([name for name in BASES if name != "bs"]))
def test_every_basis_compiles_at_odd_sizes(name, architecture):
    compiled(contraction(BASES[name], (301, 37, 67)), architecture)


@pytest.mark.parametrize(("name", "architecture"), spread(test_edge_sum.WAVELETS))
def test_every_wavelet_compiles_at_odd_sizes_and_misaligned(name, architecture):
    compiled(edge_sum(name, (301, 37, 67)), architecture, offset=1)


@pytest.mark.parametrize(("dtype", "architecture"), spread([F32, F64]), ids=label)
def test_sizes_of_one_compile_misaligned(dtype, architecture):
    compiled(contraction(BSpline(), (1, 1, 1), dtype), architecture, offset=1)
    compiled(edge_sum("dog", (1, 1, 1), dtype), architecture, offset=1)
    combiner("cubic", 2, architecture, (1, 1), dtype)


@pytest.mark.parametrize(("function", "architecture"), spread([BSpline(5, 5), SiLU()]), ids=label)
def test_the_highest_derivative_compiles(function, architecture):
    case = contraction(function, (4096, 2, 16))
    compiled(replace(case, factor=case.x, derivative=4), architecture)


@pytest.mark.slow
@pytest.mark.parametrize("architecture", ARCHITECTURES)
@pytest.mark.parametrize(
    "shape",
    [(3, 70, 1), (65536, 8, 8), (1024, 64, 64), (4096, 784, 64), (4099, 131, 101), (1024, 512, 512)],
    ids=label,
)
@pytest.mark.parametrize("precision", [F32, "tf32", BF16, F16, F64], ids=label)
def test_every_size_class_compiles_in_every_precision(precision, shape, architecture, request):
    dtype = F32 if precision == "tf32" else precision
    request.addfinalizer(lambda: torch.set_float32_matmul_precision("highest"))
    torch.set_float32_matmul_precision("high" if precision == "tf32" else "highest")
    compiled(contraction(BSpline(), shape, dtype), architecture)
    if precision != "tf32":
        compiled(edge_sum("dog", shape, dtype), architecture)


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
    compiled(contraction(function, (4096, 64, 64)), architecture)


@pytest.mark.slow
@pytest.mark.parametrize("architecture", ARCHITECTURES)
@pytest.mark.parametrize("count", [4, 16])
@pytest.mark.parametrize("name", ELEMENTWISE)
def test_every_combiner_compiles(name, count, architecture):
    combiner(name, count, architecture)
