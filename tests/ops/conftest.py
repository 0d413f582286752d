import pytest

from fckan_kernels import ops
from fckan_kernels.backends import reference
from tests.compat.layers import BACKENDS


@pytest.fixture
def calls(monkeypatch):
    """`(backend, operator, pass, arguments)` of each call that reaches a backend."""
    made = []

    def watch(backend, operator, name):
        module = getattr(ops.backend.load(backend), operator)
        original = getattr(module, name)
        monkeypatch.setattr(
            module, name, lambda *a: made.append((backend, operator, name, a)) or original(*a)
        )

    for backend in BACKENDS:
        for operator in reference.__all__:
            watch(backend, operator, "forward")
            watch(backend, operator, "backward")
    return made
