"""What is timed: each workload builds our model and its rival, and turns either into one step."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor, nn

import fckan_kernels as fk
from fckan_kernels.functions import BSpline, Function, resolve

from .rivals import PlainFCKAN, plain_kan

Step = Callable[[], object]


def both_passes(model: nn.Module, x: Tensor) -> Step:
    """Forward, then the gradients of the input and of every parameter."""
    wanted = [x.detach().requires_grad_(), *model.parameters()]
    grad_output = torch.randn_like(model(wanted[0]))
    return lambda: torch.autograd.grad(model(wanted[0]), wanted, grad_output)


def inference(model: nn.Module, x: Tensor) -> Step:
    def step() -> Tensor:
        with torch.no_grad():
            return model(x)

    return step


def training_step(model: nn.Module, x: Tensor) -> Step:
    """Cross-entropy and fused AdamW. The rate is tiny, so the weights stay typical over many steps."""
    optimizer = torch.optim.AdamW(
        model.parameters(), lr=1e-6, weight_decay=1e-4, fused=True, capturable=x.is_cuda
    )
    labels = torch.randint(10, (len(x),), device=x.device)

    def step() -> None:
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(x), labels).backward()
        optimizer.step()

    return step


def laplacian_loss(model: nn.Module, x: Tensor) -> Step:
    """The parameters' gradients of the squared residual of a Poisson equation."""
    x, parameters = x.detach().requires_grad_(), list(model.parameters())

    def step() -> object:
        (slopes,) = torch.autograd.grad(model(x).sum(), x, create_graph=True)
        laplacian = sum(
            torch.autograd.grad(slopes[:, k].sum(), x, create_graph=True)[0][:, k] for k in range(x.shape[1])
        )
        return torch.autograd.grad((laplacian - 1).square().mean(), parameters, allow_unused=True)

    return step


@dataclass(frozen=True)
class Workload:
    """`function` is `None` for the paper's DoG+BS network."""

    batch: int
    widths: tuple[int, ...]
    function: str | Function | None
    base: bool = False
    run: Callable[[nn.Module, Tensor], Step] = both_passes
    dtype: torch.dtype = torch.float32
    target: float | None = None
    """The least ratio to the rival that the project aims for on a CPU."""
    note: str = ""

    @property
    def name(self) -> str:
        function = "dog+bs" if self.function is None else resolve(self.function).name + "+base" * self.base
        shape = "x".join(map(str, (self.batch, *self.widths)))
        run = "" if self.run is both_passes else self.run.__name__.replace("_", " ")
        dtype = "" if self.dtype is torch.float32 else str(self.dtype).removeprefix("torch.")
        return " ".join(part for part in (function, shape, self.note, run, dtype) if part)

    def ours(self) -> nn.Module:
        if self.function is None:
            return fk.preset("fc_kan", list(self.widths)).to(self.dtype)
        return fk.KAN(self.widths, self.function, base=self.base, bias=False, dtype=self.dtype)

    def rival(self) -> nn.Module:
        """Compiled, except for a loss on derivatives, which `torch.compile` cannot differentiate."""
        widths = list(self.widths)
        plain = PlainFCKAN(widths) if self.function is None else plain_kan(widths, self.function, self.base)
        plain = plain.to(self.dtype)
        return plain if self.run is laplacian_loss else torch.compile(plain, dynamic=False)

    def step(self, model: nn.Module, device: str = "cpu") -> Step:
        x = torch.rand(self.batch, self.widths[0], generator=torch.Generator().manual_seed(0)) * 3 - 1.5
        return self.run(model.to(device), x.to(device, self.dtype))


HEADLINE = (
    Workload(64, (784, 64, 10), None, run=training_step, target=4),
    Workload(64, (784, 64), "dog", target=6),
    Workload(512, (256, 256), "dog", target=15),
    Workload(64, (784, 64), "bs", True, target=2.5),
    Workload(1024, (512, 512), "bs", True, target=2.5),
    Workload(65536, (8, 8), "bs", True, target=3),
    Workload(1024, (64, 64), "bs", True),
    Workload(1024, (64, 64), BSpline(grid_size=100), True, target=15, note="grid 100"),
    Workload(64, (784, 64), "rbf", target=2),
    Workload(1024, (512, 512), "rbf", target=1),
    Workload(65536, (8, 8), "rbf", target=2.5),
    Workload(1, (21, 64, 64, 24), "bs", True, run=inference, target=2),
    Workload(4096, (2, 16, 16, 1), "bs", True, run=laplacian_loss, target=5),
)

FUNCTIONS = (
    *(
        Workload(64, (784, 64), name, target=1)
        for name in ("rswaf", "chebyshev", "legendre", "fourier", "relu", "base")
    ),
    *(Workload(64, (784, 64), name, target=3) for name in ("mexican_hat", "morlet", "shannon", "meyer")),
)

# Odd shapes and other settings.
BREADTH = (
    Workload(37, (301, 45), "dog"),
    Workload(20011, (5, 3), "dog"),
    Workload(7, (1000, 130), "dog"),
    Workload(100, (333, 77), "bs", True),
    Workload(777, (190, 300), "bs", True),
    Workload(30011, (3, 17), "bs", True),
    Workload(5000, (50, 1), "bs", True),
    Workload(8, (600, 250), "bs", True),
    Workload(2000, (30, 20), BSpline(grid_size=40), True, note="grid 40"),
    Workload(256, (200, 100), BSpline(uneven=True), True, note="uneven"),
    Workload(100, (333, 77), "rbf"),
    Workload(777, (190, 300), "rbf"),
    Workload(30011, (3, 17), "rbf"),
    Workload(4096, (784, 64, 10), None, run=inference),
    Workload(256, (200, 100), "bs", True, dtype=torch.float64),
    Workload(256, (200, 100), "dog", dtype=torch.float64),
    Workload(256, (200, 100), "bs", True, dtype=torch.bfloat16),
    Workload(256, (200, 100), "dog", dtype=torch.bfloat16),
)
