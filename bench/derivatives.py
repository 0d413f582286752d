"""Derivatives, `torch.func`, groups, the reference, ONNX and `KANActivation`, each beside its target.

python -m bench.derivatives [--quick] [--only WORD]
"""

import argparse
import copy
from collections.abc import Callable, Iterator
from functools import partial

import torch
from torch import Tensor, func, nn
from torch.autograd import grad

import fckan_kernels as fk
from fckan_kernels.functions import BUILT_IN
from fckan_kernels.nn.activation import KANActivation

from .measure import Step, race
from .rivals import PlainDefaultFCKAN, plain_kan

Work = Callable[[nn.Module, Tensor], object]
# A name, the least speed-up that is wanted, and what makes our step and the rival's.
Row = tuple[str, float, Callable[[], tuple[Step, Step]]]

PHYSICS, SMALL = [2, 16, 16, 1], [12, 32, 32, 4]


def both_passes(model: nn.Module, x: Tensor) -> object:
    return grad(model(x).square().mean(), list(model.parameters()), allow_unused=True)


def laplacian(model: nn.Module, x: Tensor) -> object:
    x = x.detach().requires_grad_()
    (slope,) = grad(model(x).sum(), x, create_graph=True)
    residual = sum(grad(slope[:, k].sum(), x, create_graph=True)[0][:, k] for k in range(x.shape[1]))
    return grad(residual.square().mean(), list(model.parameters()), allow_unused=True)


def laplacian_by_hessian(model: nn.Module, x: Tensor) -> object:
    residual = func.vmap(func.hessian(lambda point: model(point)[0]))(x).diagonal(dim1=1, dim2=2).sum(1)
    return grad(residual.square().mean(), list(model.parameters()), allow_unused=True)


def per_sample_gradients(model: nn.Module, x: Tensor) -> object:
    def loss(parameters: dict[str, Tensor], sample: Tensor) -> Tensor:
        return func.functional_call(model, parameters, sample).square().sum()

    parameters = {name: each.detach() for name, each in model.named_parameters()}
    return func.vmap(func.grad(loss), (None, 0))(parameters, x)


TRANSFORMS: dict[str, Work] = {
    "jvp": lambda model, x: func.jvp(model, (x,), (x,)),
    "jacrev": lambda model, x: func.vmap(func.jacrev(model))(x),
    "jacfwd": lambda model, x: func.vmap(func.jacfwd(model))(x),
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


def ensemble() -> tuple[Step, Step]:
    members, x = [fk.KAN(SMALL) for _ in range(10)], torch.randn(256, SMALL[0])
    state, shell = func.stack_module_state(members), copy.deepcopy(members[0]).to("meta")

    def stacked() -> object:
        y = func.vmap(lambda each: func.functional_call(shell, each, x))(state)
        return grad(y.square().mean(), list(state[0].values()))

    return stacked, lambda: [both_passes(member, x) for member in members]


def depthwise() -> tuple[Step, Step]:
    x = torch.randn(8, 64, 16, 16)
    ours, full = (fk.FCKANConv2d(64, 64, 3, padding=1, groups=groups) for groups in (64, 1))
    return partial(both_passes, ours, x), partial(both_passes, full, x)


def activation() -> tuple[Step, Step]:
    x, incoming = torch.randn(4096, 3072, requires_grad=True), torch.randn(4096, 3072)

    def step(module: nn.Module) -> object:
        return grad(module(x), [x, *module.parameters()], incoming)

    return partial(step, KANActivation(3072, groups=8)), partial(step, nn.GELU())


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


def exported(function: str) -> tuple[Step, Step]:
    (ours, plain), x = models(function, SMALL), torch.randn(1500, SMALL[0])
    return in_onnxruntime(ours, x), in_onnxruntime(plain, x)


def table(quick: bool) -> Iterator[Row]:
    curved = [name for name in BUILT_IN if name not in ("bs", "base", "linear")]
    functions = ["dog", "rbf"] if quick else curved
    yield "Laplacian, FCKAN", 6, partial(against_plain, laplacian, "FCKAN", PHYSICS, 4096)
    for name in functions:
        yield f"Laplacian, {name}", 4, partial(against_plain, laplacian, name, PHYSICS, 4096)
    for name in ("bs", "FCKAN", *([] if quick else ["dog", "rbf"])):
        yield f"vmap(hessian), {name}", 3, partial(against_plain, laplacian_by_hessian, name, PHYSICS, 4096)
    for label, work in TRANSFORMS.items():
        for name in ("bs", "FCKAN"):
            yield f"{label}, {name}", 3, partial(against_plain, work, name, SMALL, 256)
    yield "ten stacked networks, against a loop", 0.8, ensemble
    yield "depthwise convolution, against a full one", 5, depthwise
    yield "KANActivation, against GELU", 1 / 3, activation

    def reference(name: str, rows: int) -> tuple[Step, Step]:
        (ours, plain), x = models(name, SMALL), torch.randn(rows, SMALL[0])
        return partial(on_reference, ours, x), partial(both_passes, plain, x)

    for name in ("bs", "FCKAN", *functions):
        for rows in (256, 4096):
            yield f"reference, {name}, {rows} rows", 1, partial(reference, name, rows)
    for name in ("bs", "FCKAN"):
        yield f"onnxruntime, {name}", 1, partial(exported, name)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="fewer functions and rounds")
    parser.add_argument("--only", default="", help="the rows whose name holds this")
    arguments = parser.parse_args()
    print(f"{'work':<44}{'ours, ms':>10}{'rival, ms':>11}{'speed-up':>10}{'target':>8}")
    for name, target, make in table(arguments.quick):
        if arguments.only in name:
            torch.manual_seed(0)
            ours, rival = race(
                dict(zip(("ours", "rival"), make(), strict=True)), 2 if arguments.quick else 9
            ).values()
            figures = f"{1e3 * ours:>10.2f}{1e3 * rival:>11.2f}{rival / ours:>10.2f}{target:>8.2g}"
            print(f"{name:<44}{figures}{'' if rival / ours >= target else '  missed'}", flush=True)


if __name__ == "__main__":
    main()
