"""Derivatives, `torch.func`, groups, the reference, ONNX and `KANActivation`, each beside its target.

python -m bench.derivatives [--quick] [--only PATTERN] [--shapes NAME]
"""

import argparse
import copy
import re
from collections.abc import Callable, Iterator
from functools import cache, partial
from typing import NamedTuple

import torch
from torch import Tensor, func, nn
from torch.autograd import grad
from torch.autograd.functional import jacobian

import fckan_kernels as fk
from fckan_kernels.functions import BUILT_IN
from fckan_kernels.nn.activation import KANActivation

from .measure import Step, race
from .rivals import PlainDefaultFCKAN, plain_kan

Work = Callable[[nn.Module, Tensor], object]
# A name, the least speed-up that is wanted, and what makes our step and the rival's.
Row = tuple[str, float, Callable[[], tuple[Step, Step]]]


class Shapes(NamedTuple):
    physics: list[int]
    points: int
    widths: list[int]
    rows: int
    image: tuple[int, int, int, int]


# The targets name the first. The others are there to show what was not tuned.
SHAPES = {
    "usual": Shapes([2, 16, 16, 1], 4096, [12, 32, 32, 4], 256, (8, 64, 16, 16)),
    "small": Shapes([3, 7, 5, 1], 700, [5, 11, 3], 50, (2, 48, 14, 14)),
    "odd": Shapes([3, 21, 13, 1], 3001, [9, 27, 19, 6], 333, (5, 72, 23, 19)),
    "wide": Shapes([2, 48, 48, 1], 2500, [30, 70, 70, 5], 200, (16, 96, 28, 28)),
}


@cache
def parameters_of(model: nn.Module) -> list[Tensor]:
    """Listed once, as an optimizer does: walking a large tree of modules takes milliseconds."""
    return list(model.parameters())


def both_passes(model: nn.Module, x: Tensor) -> object:
    return grad(model(x).square().mean(), parameters_of(model) + [x] * x.requires_grad, allow_unused=True)


def laplacian(model: nn.Module, x: Tensor) -> object:
    x = x.detach().requires_grad_()
    (slope,) = grad(model(x).sum(), x, create_graph=True)
    residual = sum(grad(slope[:, k].sum(), x, create_graph=True)[0][:, k] for k in range(x.shape[1]))
    return grad(residual.square().mean(), parameters_of(model), allow_unused=True)


def laplacian_by_hessian(model: nn.Module, x: Tensor) -> object:
    residual = func.vmap(func.hessian(lambda point: model(point)[0]))(x).diagonal(dim1=1, dim2=2).sum(1)
    return grad(residual.square().mean(), parameters_of(model), allow_unused=True)


@cache
def detached_state(model: nn.Module) -> dict[str, Tensor]:
    return {name: each.detach() for name, each in model.named_parameters()}


def per_sample_gradients(model: nn.Module, x: Tensor) -> object:
    def loss(parameters: dict[str, Tensor], sample: Tensor) -> Tensor:
        return func.functional_call(model, parameters, sample).square().sum()

    return func.vmap(func.grad(loss), (None, 0))(detached_state(model), x)


TRANSFORMS: dict[str, Work] = {
    "jvp": lambda model, x: func.jvp(model, (x,), (x,)),
    "jacrev": lambda model, x: func.vmap(func.jacrev(model))(x),
    "jacfwd": lambda model, x: func.vmap(func.jacfwd(model))(x),
    "jacobian(vectorize=True)": lambda model, x: jacobian(lambda x: model(x).sum(0), x, vectorize=True),
    "per-sample gradients": per_sample_gradients,
}


def on_reference(model: nn.Module, x: Tensor) -> object:
    with fk.use_backend("reference"):
        return both_passes(model, x)


def models(function: str, widths: list[int]) -> tuple[nn.Module, nn.Module]:
    if function == "FCKAN":
        return fk.FCKAN(widths), PlainDefaultFCKAN(widths)
    base = not isinstance(fk.functions.resolve(function), fk.functions.Wavelet)
    return fk.KAN(widths, function, base=base), plain_kan(widths, function, base)


def against_plain(work: Work, function: str, widths: list[int], rows: int) -> tuple[Step, Step]:
    (ours, plain), x = models(function, widths), 2 * torch.rand(rows, widths[0]) - 1
    return partial(work, ours, x), partial(work, plain, x)


def ensemble(shapes: Shapes) -> tuple[Step, Step]:
    members, x = [fk.KAN(shapes.widths) for _ in range(10)], torch.randn(shapes.rows, shapes.widths[0])
    state, shell = func.stack_module_state(members), copy.deepcopy(members[0]).to("meta")

    def stacked() -> object:
        y = func.vmap(lambda each: func.functional_call(shell, each, x))(state)
        return grad(y.square().mean(), list(state[0].values()))

    return stacked, lambda: [both_passes(member, x) for member in members]


def depthwise(shapes: Shapes, for_input: bool) -> tuple[Step, Step]:
    x, channels = torch.randn(shapes.image, requires_grad=for_input), shapes.image[1]
    ours, full = (fk.FCKANConv2d(channels, channels, 3, padding=1, groups=groups) for groups in (channels, 1))
    return partial(both_passes, ours, x), partial(both_passes, full, x)


def activation(function: str, shape: tuple[int, ...]) -> tuple[Step, Step]:
    x, incoming = torch.randn(shape, requires_grad=True), torch.randn(shape)

    def step(module: nn.Module) -> object:
        return grad(module(x), [x, *module.parameters()], incoming)

    return partial(step, KANActivation(shape[-1], groups=8, function=function)), partial(step, nn.GELU())


def in_onnxruntime(model: nn.Module, x: Tensor) -> Step:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    program = torch.onnx.export(
        model.eval(), (x,), dynamic_shapes=({0: torch.export.Dim.DYNAMIC},), verbose=False
    )
    graph = program.model_proto.SerializeToString()
    options.intra_op_num_threads = torch.get_num_threads()
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")  # or it slows the other session
    session = onnxruntime.InferenceSession(graph, options, providers=["CPUExecutionProvider"])
    return partial(session.run, None, {session.get_inputs()[0].name: x.numpy()})


def exported(function: str, widths: list[int]) -> tuple[Step, Step]:
    (ours, plain), x = models(function, widths), torch.randn(1500, widths[0])
    return in_onnxruntime(ours, x), in_onnxruntime(plain, x)


def table(quick: bool, shapes: Shapes) -> Iterator[Row]:
    physics, widths = (shapes.physics, shapes.points), shapes.widths
    curved = [name for name in BUILT_IN if name not in ("bs", "base", "gelu", "linear")]
    functions = ["dog", "rbf"] if quick else curved
    yield "Laplacian, FCKAN", 6, partial(against_plain, laplacian, "FCKAN", *physics)
    for name in functions:
        yield f"Laplacian, {name}", 4, partial(against_plain, laplacian, name, *physics)
    for name in ("bs", "FCKAN", *([] if quick else ["dog", "rbf"])):
        yield f"vmap(hessian), {name}", 3, partial(against_plain, laplacian_by_hessian, name, *physics)
    for label, work in TRANSFORMS.items():
        for name in ("bs", "FCKAN"):
            yield f"{label}, {name}", 3, partial(against_plain, work, name, widths, shapes.rows)
    yield "ten stacked networks, against a loop", 0.8, partial(ensemble, shapes)
    yield "depthwise convolution, against a full one", 5, partial(depthwise, shapes, False)
    yield "depthwise, with the input's gradient", 5, partial(depthwise, shapes, True)
    yield "KANActivation, against GELU", 1 / 3, partial(activation, "bs", (4096, 3072))
    for shape in ((4096, 3072), (64, 197, 768), (197, 768), (32, 64)):
        yield f"rational, against GELU, {list(shape)}", 1 / 2, partial(activation, "rational", shape)

    def reference(name: str, rows: int) -> tuple[Step, Step]:
        (ours, plain), x = models(name, widths), torch.randn(rows, widths[0])
        return partial(on_reference, ours, x), partial(both_passes, plain, x)

    for name in ("bs", "FCKAN", *functions):
        for rows in (shapes.rows, shapes.points):
            yield f"reference, {name}, {rows} rows", 1, partial(reference, name, rows)
    for name in ("bs", "FCKAN"):
        yield f"onnxruntime, {name}", 1, partial(exported, name, widths)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="fewer functions and rounds")
    parser.add_argument("--only", default="", help="the rows whose name matches this")
    parser.add_argument("--shapes", choices=SHAPES, default="usual")
    arguments = parser.parse_args()
    print(f"{'work':<44}{'ours, ms':>10}{'rival, ms':>11}{'speed-up':>10}{'target':>8}")
    for name, target, make in table(arguments.quick, SHAPES[arguments.shapes]):
        if re.search(arguments.only, name):
            torch.manual_seed(0)
            ours, rival = race(
                dict(zip(("ours", "rival"), make(), strict=True)), 2 if arguments.quick else 9
            ).values()
            figures = f"{1e3 * ours:>10.2f}{1e3 * rival:>11.2f}{rival / ours:>10.2f}{target:>8.2g}"
            print(f"{name:<44}{figures}{'' if rival / ours >= target else '  missed'}", flush=True)


if __name__ == "__main__":
    main()
