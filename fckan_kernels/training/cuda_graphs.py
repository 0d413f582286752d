"""Run the same GPU work again and again without Python's cost for each kernel."""

import threading
from collections.abc import Callable, Hashable, Iterable, Sequence

import torch
from torch import Tensor


class _SharedPool:
    """Captures the graphs that are replayed on one stream, all into one memory pool.

    PyTorch frees a dead graph's pool only in `empty_cache`, or on running out of memory outside a capture, so
    a pool for each graph would pile up over a long search. The graphs of one stream run one after another,
    so they can use the same memory for their temporary tensors.
    """

    def __init__(self, stream: torch.cuda.Stream) -> None:
        # cuBLAS has a workspace for each stream, so graphs are captured on the stream that replays them.
        # The default stream cannot capture, and gets a stand-in.
        self._stream = torch.cuda.Stream() if stream == torch.cuda.default_stream() else stream
        # A pool can be joined only while one of its graphs is alive.
        self._latest: torch.cuda.CUDAGraph | None = None

    def capture(
        self, work: Callable[..., Tensor], inputs: list[Tensor]
    ) -> tuple[torch.cuda.CUDAGraph, Tensor]:
        graph = torch.cuda.CUDAGraph()
        # A capture that fails can leave its pool unusable, so the next one then starts another.
        latest, self._latest = self._latest, None
        with torch.cuda.stream(self._stream):
            graph.capture_begin(None if latest is None else latest.pool(), capture_error_mode="thread_local")
            try:
                result = work(*inputs)
            finally:
                graph.capture_end()
        self._latest = graph
        return graph, result


class _Pools(threading.local):
    """Each thread has its own pools, because two captures cannot fill one pool at once."""

    def __init__(self) -> None:
        self.by_stream: dict[torch.cuda.Stream, _SharedPool] = {}

    def of(self, stream: torch.cuda.Stream) -> _SharedPool:
        if stream not in self.by_stream:
            self.by_stream[stream] = _SharedPool(stream)
        return self.by_stream[stream]


_POOLS = _Pools()


class Graphs:
    """CUDA graphs of a function of tensors, one for each `key`.

    A key's first call runs eagerly, which compiles its kernels, and its second is captured. Nothing here
    waits for the GPU (`torch.cuda.graph` does), so runs on other streams carry on meanwhile.
    """

    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._valid_for: object = None
        self._seen: set[Hashable] = set()
        self._captured: dict[Hashable, tuple[torch.cuda.CUDAGraph, Tensor, list[Tensor]]] = {}

    def __len__(self) -> int:
        return len(self._captured)

    def run(
        self, key: Hashable, work: Callable[..., Tensor], tensors: Sequence[Tensor], held: Iterable[Tensor]
    ) -> Tensor:
        """`work(*tensors)`. The result is valid until the next graph runs on this stream.

        `held` are the other tensors that `work` uses. A graph has their addresses built in, so all graphs are
        dropped when one of them is replaced, resized, frozen or unfrozen.
        """
        with torch.cuda.device(self._device):
            pool = _POOLS.of(torch.cuda.current_stream())
            valid_for = pool, [(each.data_ptr(), each.shape, each.requires_grad) for each in held]
            if valid_for != self._valid_for:
                self._valid_for, self._seen, self._captured = valid_for, set(), {}
            if key not in self._seen:
                self._seen.add(key)
                return work(*tensors)
            if key not in self._captured:
                inputs = [torch.empty_like(each) for each in tensors]
                self._captured[key] = (*pool.capture(work, inputs), inputs)
            graph, result, inputs = self._captured[key]
            for static, given in zip(inputs, tensors, strict=True):
                static.copy_(given)
            graph.replay()
        return result
