import copy

import pytest
import torch

import fckan_kernels as fk

from .models import change, shaken

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


@pytest.mark.filterwarnings("ignore:pruning at")
def test_every_call_works_on_a_gpu_as_on_the_cpu():
    on_cpu, x = shaken(fk.FCKAN([4, 8, 2], norm="layer")), torch.randn(200, 4)
    model, expected = copy.deepcopy(on_cpu).cuda(), fk.regularization(on_cpu, x)
    x = x.cuda()
    assert fk.regularization(model, x).item() == pytest.approx(expected.item(), rel=1e-3)
    for call in (fk.fit_grid, lambda model, x: fk.refine(model, x, 40)):
        before = model(x)
        call(model, x)
        assert change(model(x), before) <= 0.02
    fk.regularization(model, x).backward()
    small = fk.prune(model, x, threshold=1e9)
    assert small(x).is_cuda and next(small.blocks()).out_features == 3
    assert len(fk.plot(small, x).axes) == 1 + 2 * (12 + 6)
