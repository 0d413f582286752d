import pytest

import fckan_kernels as fk

from .layers import BACKENDS, LAYERS, Case


def pytest_generate_tests(metafunc):
    """A test that takes `case` is a row of the matrix."""
    if "case" not in metafunc.fixturenames:
        return
    cells = [
        (name, backend) for name in LAYERS for backend in BACKENDS if (name, backend) != ("Linear", "native")
    ]
    if getattr(metafunc.function, "cpu_only", False):
        cells = [cell for cell in cells if cell[1] != "triton"]
    usual = getattr(metafunc.function, "usual", None)
    slow = [pytest.mark.slow]
    parameters = [
        pytest.param(cell, id="-".join(cell), marks=[] if usual is None or usual(*cell) else slow)
        for cell in cells
    ]
    metafunc.parametrize("case", parameters, indirect=True)


@pytest.fixture
def case(request):
    with Case(*request.param).active() as active:
        yield active


@pytest.fixture(params=BACKENDS)
def backend(request):
    with fk.use_backend(request.param):
        yield request.param
