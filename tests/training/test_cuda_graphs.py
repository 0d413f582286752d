"""What is captured, and into which pool, with stand-ins for CUDA's graphs and streams."""

import contextlib
import weakref

import pytest
import torch

from fckan_kernels.training import cuda_graphs


class Cuda:
    """Like PyTorch, it lets a capture join a pool only while a graph of that pool is alive."""

    def __init__(self):
        self.current, self.captures, self.alive = "default", [], weakref.WeakSet()

    def current_stream(self):
        return self.current

    def default_stream(self):
        return "default"

    def Stream(self):
        return object()

    def stream(self, stream):
        self.capturing = stream
        return contextlib.nullcontext()

    def device(self, device):
        return contextlib.nullcontext()

    def CUDAGraph(self):
        return Graph(self)


class Graph:
    def __init__(self, cuda):
        self.cuda = cuda

    def capture_begin(self, pool, capture_error_mode):
        assert pool is None or pool in {graph.pool() for graph in self.cuda.alive}
        self._pool = pool or object()
        self.cuda.alive.add(self)
        self.cuda.captures.append((self._pool, self.cuda.capturing))

    def pool(self):
        return self._pool

    def capture_end(self):
        pass

    def replay(self):
        pass


@pytest.fixture
def cuda(monkeypatch):
    stand_in = Cuda()
    for name in ("current_stream", "default_stream", "Stream", "stream", "device", "CUDAGraph"):
        monkeypatch.setattr(torch.cuda, name, getattr(stand_in, name))
    monkeypatch.setattr(cuda_graphs, "_POOLS", cuda_graphs._Pools())
    return stand_in


def run_thrice(graphs, held=()):
    for key in "ab" * 3:
        graphs.run(key, torch.neg, [torch.ones(1)], held)


def test_a_long_search_has_one_pool_for_each_stream(cuda):
    for cuda.current in ["default", "other"] * 5:
        run_thrice(cuda_graphs.Graphs(torch.device("cuda")))
    assert len(cuda.captures) == 20
    assert len(set(cuda.captures)) == len({pool for pool, _ in cuda.captures}) == len(cuda.alive) == 2


@pytest.mark.parametrize(
    "change",
    [
        lambda held: held[0].requires_grad_(),
        lambda held: held[0].resize_(2),
        lambda held: held.append(torch.ones(1)),
        lambda held: held[0].set_(torch.ones(3)),
    ],
)
def test_graphs_are_captured_again_when_a_tensor_that_they_hold_changes(cuda, change):
    graphs, held = cuda_graphs.Graphs(torch.device("cuda")), [torch.ones(3)]
    run_thrice(graphs, held)
    held[0] += 1
    run_thrice(graphs, held)
    assert len(cuda.captures) == 2
    change(held)
    run_thrice(graphs, held)
    assert len(cuda.captures) == 4
