"""What importing and using the package does to a process, and what it does without."""

import os
import subprocess
import sys

import pytest

STEP = "fk.FCKAN([3, 4, 2])(torch.randn(5, 3)).sum().backward()"


def run(script, **environment):
    inherited = {name: value for name, value in os.environ.items() if name != "FCKAN_BACKEND"}
    done = subprocess.run(
        [sys.executable, "-c", script],
        env=inherited | environment,
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert done.returncode == 0, done.stderr


def test_no_global_setting_changes_and_nothing_heavy_loads():
    run(f"""
import sys, torch
def state():
    return (torch.initial_seed(), torch.get_default_dtype(), torch.get_num_threads(), torch.is_grad_enabled(),
            torch.get_float32_matmul_precision(), torch.are_deterministic_algorithms_enabled(),
            (torch.tensor(1e-38) / 16).item())  # 0 if denormals were left flushed
before, generator = state(), torch.get_rng_state()
import fckan_kernels as fk
assert torch.equal(generator, torch.get_rng_state())
{STEP}
assert state() == before
for heavy in ("torch._dynamo", "triton", "sympy", "sklearn", "scipy", "matplotlib", "torchvision"):
    assert heavy not in sys.modules, heavy
""")


def test_without_triton_or_the_native_kernels_the_reference_serves():
    run(f"""
import sys, warnings, pytest
sys.modules["triton"] = sys.modules["fckan_kernels.backends.native"] = None
import torch, fckan_kernels as fk
with warnings.catch_warnings(record=True) as caught:
    warnings.simplefilter("always")
    {STEP}
    {STEP}
assert ["reference" in str(each.message) for each in caught] == [True], caught
for name in ("triton", "native"):
    with pytest.raises(RuntimeError, match=f"the {{name}} backend is not available"), fk.use_backend(name):
        pass
""")


def test_the_environment_forces_a_backend():
    run(
        "import fckan_kernels as fk; assert fk.ops.backend_name('cpu') == 'reference'",
        FCKAN_BACKEND="reference",
    )


def test_losing_private_names_of_pytorch_costs_speed_and_not_the_import():
    run(f"""
import pytest, torch
del torch._C._AutoDispatchBelowAutograd, torch._C._will_engine_execute_node, torch._fused_adamw_
del torch._C._functorch.is_legacy_batchedtensor
import fckan_kernels as fk
with pytest.warns(UserWarning, match="this PyTorch has no .* using the slower reference"):
    {STEP}
""")


@pytest.mark.parametrize("name", ["CVmapInterpreterPtr", "is_legacy_batchedtensor"])
def test_losing_a_private_name_of_functorch_costs_only_its_transforms_their_kernels(name):
    run(f"""
import torch
kept = torch._C._functorch.{name}
del torch._C._functorch.{name}
import fckan_kernels as fk
torch._C._functorch.{name} = kept  # PyTorch's own code needs it
model, x = fk.FCKAN([3, 4, 2]), torch.randn(5, 3)
assert type(model(x).grad_fn).__name__ == "FusedPlanBackward"
expected = torch.autograd.functional.jacobian(model, x)
torch.testing.assert_close(torch.func.jacrev(model)(x), expected)
torch.testing.assert_close(torch.func.jacfwd(model)(x), expected)
torch.testing.assert_close(torch.autograd.functional.jacobian(model, x, vectorize=True), expected)
""")
