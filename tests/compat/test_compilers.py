"""Rows of the matrix: compiling, exporting and tracing."""

import importlib
import io

import pytest
import torch
from torch._subclasses import FakeTensorMode
from torch.fx.experimental.proxy_tensor import make_fx
from torch.utils.flop_counter import FlopCounterMode

import fckan_kernels as fk

from .layers import LAYERS, assert_identical, assert_near, costly, exact, outputs_and_gradients

ANY_BATCH = ({0: torch.export.Dim.DYNAMIC},)


@pytest.fixture(autouse=True)
def fresh_compiler(monkeypatch):
    monkeypatch.setenv("CI", "true")  # under which Inductor is stricter, as it is in users' pipelines
    torch.compiler.reset()


def check_compiled(case, compiler):
    layer = case.layer()
    compiled = torch.compile(layer, fullgraph=True, dynamic=True, backend=compiler)
    # Inductor itself compiles a matrix product of up to 32 elements apart.
    for rows, stance in ((37, "default"), (41, "fail_on_recompile")):
        x = case.input(rows)
        with torch.compiler.set_stance(stance):
            assert_near(outputs_and_gradients(layer, x, compiled), exact(outputs_and_gradients, layer, x))


@costly(*LAYERS, reference=["FCKANLayer"])
def test_one_graph_serves_every_batch(case):
    """`torch.compile(fullgraph=True, dynamic=True)`, traced"""
    check_compiled(case, "aot_eager")


@costly("FCKANLayer")
def test_inductor(case):
    """The same through Inductor"""
    check_compiled(case, "inductor")


@costly("FCKANLayer")
def test_compiled_autocast(case):
    """`torch.compile` under autocast"""
    layer, x = case.layer(torch.float32), case.input(dtype=torch.float32)
    compiled = torch.compile(layer, fullgraph=True, backend="aot_eager")
    assert compiled(x).dtype == torch.float32
    with torch.autocast(case.device, torch.bfloat16):
        assert_identical(compiled(x), layer(x))


@costly("FCKANLayer")
def test_compiled_transforms(case):
    """`torch.compile` of `torch.func` transforms"""
    layer, x = case.layer(), case.input()
    slopes = torch.func.vmap(torch.func.jacrev(layer))
    assert_near(torch.compile(slopes, fullgraph=True, backend="aot_eager")(x), slopes(x))


@costly(*LAYERS, reference=["FCKANLayer"])
def test_export(case):
    """`torch.export`, with a dynamic batch, saved and loaded"""
    layer, file = case.layer(), io.BytesIO()
    torch.export.save(torch.export.export(layer, (case.input(),), dynamic_shapes=ANY_BATCH), file)
    file.seek(0)
    loaded, x = torch.export.load(file).module(), case.input(7)
    assert_near(outputs_and_gradients(loaded, x)[:2], exact(outputs_and_gradients, layer, x)[:2])
    assert_near(torch.func.jacfwd(loaded)(x), torch.func.jacrev(layer)(x))


@costly("FCKANLayer")
def test_strict_export(case):
    """`torch.export(strict=True)`, and its decompositions"""
    layer, x = case.layer(), case.input()
    assert_near(torch.export.export(layer, (x,), strict=True).run_decompositions().module()(x), layer(x))


def check_onnx(layer, example, x):
    onnxruntime = pytest.importorskip("onnxruntime")
    model = torch.onnx.export(layer.eval(), (example,), dynamic_shapes=ANY_BATCH, verbose=False).model_proto
    assert {node.domain for node in model.graph.node} == {""}
    session = onnxruntime.InferenceSession(model.SerializeToString(), providers=["CPUExecutionProvider"])
    (y,) = session.run(None, {session.get_inputs()[0].name: x.cpu().numpy()})
    assert_near(torch.from_numpy(y), exact(lambda layer, x: layer(x), layer, x).cpu(), 1e-5)


@costly("KAN", "FCKANConv2d")
def test_onnx(case):
    """ONNX export to standard operators, run in onnxruntime"""
    check_onnx(case.layer(torch.float32), case.input(4, torch.float32), case.input(7, torch.float32))


def test_every_function_exports_to_onnx():
    check_onnx(
        fk.FCKANLayer(3, 2, sorted(fk.functions.BUILT_IN), "concat"), torch.randn(4, 3), torch.randn(7, 3)
    )


@costly(*LAYERS, reference=LAYERS.keys() - {"tiled-conv"})
@pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning", "ignore:.*torch.jit.trace")
def test_tracers(case):
    """`torch.jit.trace` and `make_fx`"""
    layer, example, x = case.layer(), case.input(), case.input()
    assert_near(torch.jit.trace(layer, example, check_trace=False)(x), layer(x))
    step = make_fx(lambda z: outputs_and_gradients(layer, z))(example)
    assert_near(step(x), outputs_and_gradients(layer, x))


def test_symbolic_trace(case):
    """`torch.fx.symbolic_trace` of a model that holds the layer"""
    model, x = torch.nn.Sequential(case.layer(), torch.nn.Tanh()), case.input()
    assert_identical(torch.fx.symbolic_trace(model)(x), model(x))


def test_modes(case):
    """Dispatch modes, fake tensors and a default device"""
    layer, x = case.layer(), case.input()
    expected = outputs_and_gradients(layer, x)
    for mode in (FlopCounterMode(display=False), torch.device(case.device)):
        with mode:
            y = layer(x)
        assert_near(y, expected[0])
        assert_near(torch.autograd.grad(y.sin().sum(), list(layer.parameters())), expected[2:])
    with FakeTensorMode(allow_non_fake_inputs=True) as mode:
        for each in (layer, case.build(device=case.device, dtype=x.dtype)):
            assert each(mode.from_tensor(x)).shape == expected[0].shape


class Compiled(Exception):
    pass


@pytest.mark.parametrize("context", [torch.enable_grad, torch.inference_mode])
def test_aot_inductor_is_handed_none_of_our_operators(context, monkeypatch, tmp_path):
    # It stops before Inductor writes any code. `examples/aot_inductor.py` runs the package from C++.
    def stop(graph, *_, **__):
        raise Compiled({str(node.target).split(".")[0] for node in graph.graph.nodes})

    monkeypatch.setattr(importlib.import_module("torch._inductor.compile_fx"), "_compile_fx_inner", stop)
    model = torch.nn.Sequential(fk.FCKANLayer(3, 2), fk.KANActivation(2)).eval()
    with context(), fk.use_backend("native"):
        program = torch.export.export(model, (torch.rand(4, 3),), dynamic_shapes=ANY_BATCH)
        assert "fckan.contraction" in str(program.graph)
        with pytest.raises(Compiled, match="aten") as found:
            torch._inductor.aoti_compile_and_package(program, package_path=str(tmp_path / "model.pt2"))
    assert "fckan" not in found.value.args[0]
