import gc
import os
import tempfile

# Set before torch loads: test processes share the cores, where threads that spin starve each other.
os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

import pytest
import torch
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=40)
settings.load_profile("seeded")

# torch.compile's disk cache can serve a backward pass from before an edit.
_compile_cache = tempfile.TemporaryDirectory(prefix="fckan-inductor-")
os.environ["TORCHINDUCTOR_CACHE_DIR"] = _compile_cache.name


def pytest_collection_finish():
    """Keep the garbage collector from walking the libraries and the collected tests again and again."""
    gc.freeze()


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)
