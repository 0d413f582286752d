"""The choice of backend."""

from concurrent.futures import ThreadPoolExecutor

import pytest

import fckan_kernels as fk
from fckan_kernels.ops import backend_name


def test_choices_nest_and_end_even_after_an_error():
    with fk.use_backend("native"):
        with pytest.raises(KeyError), fk.use_backend("reference"):
            assert backend_name("cpu") == "reference"
            raise KeyError
        assert backend_name("cpu") == "native"


def test_a_choice_belongs_to_its_thread():
    usual = backend_name("cpu")
    other = "native" if usual == "reference" else "reference"
    with fk.use_backend(other), ThreadPoolExecutor(1) as pool:
        assert pool.submit(backend_name, "cpu").result() == usual


def test_an_unknown_backend_is_named():
    with (
        pytest.raises(ValueError, match="one of native, triton, reference, got 'cuda'"),
        fk.use_backend("cuda"),
    ):
        pass


def test_a_forced_backend_refuses_a_device_that_it_cannot_serve():
    with pytest.raises(RuntimeError, match="expected a tensor on cpu, got cuda"), fk.use_backend("native"):
        backend_name("cuda")
