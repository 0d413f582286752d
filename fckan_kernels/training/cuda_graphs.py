"""Run the same GPU work again and again without Python's cost for each kernel."""

from collections.abc import Callable, Hashable, Sequence

import torch
from torch import Tensor


class Graphs:
    """CUDA graphs of a function of tensors, one for each `key`.

    A key's first call runs eagerly, which compiles its kernels, and its second is captured. Nothing here
    waits for the GPU (`torch.cuda.graph` does), so runs on other streams carry on meanwhile.
    """

    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._seen: set[Hashable] = set()
        self._captured: dict[Hashable, tuple[torch.cuda.CUDAGraph, list[Tensor], Tensor]] = {}
        self._side_stream: torch.cuda.Stream | None = None

    def __len__(self) -> int:
        return len(self._captured)

    def run(self, key: Hashable, work: Callable[..., Tensor], tensors: Sequence[Tensor]) -> Tensor:
        """`work(*tensors)`. The result is valid until the next call."""
        if key not in self._seen:
            self._seen.add(key)
            return work(*tensors)
        with torch.cuda.device(self._device):
            if key not in self._captured:
                self._captured[key] = self._capture(work, [torch.empty_like(each) for each in tensors])
            graph, inputs, result = self._captured[key]
            for static, given in zip(inputs, tensors, strict=True):
                static.copy_(given)
            graph.replay()
        return result

    def _capture(
        self, work: Callable[..., Tensor], inputs: list[Tensor]
    ) -> tuple[torch.cuda.CUDAGraph, list[Tensor], Tensor]:
        # cuBLAS has one workspace for each stream, so graphs that run at once are each captured on their own.
        stream = torch.cuda.current_stream()
        if stream == torch.cuda.default_stream():
            stream = self._side_stream = self._side_stream or torch.cuda.Stream()
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.stream(stream):
            graph.capture_begin(capture_error_mode="thread_local")
            try:
                result = work(*inputs)
            finally:
                graph.capture_end()
        return graph, inputs, result
