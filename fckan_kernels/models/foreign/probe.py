"""Testing that a replacement computes what a live layer does, since a copied class may have been changed.

The test runs on copies of the layer, so its statistics, gradients and hooks see nothing. One copy has the
layer's own weights and runs in eval mode. The other runs in training mode on random weights, under which a
part that starts at zero cannot hide, and its gradients are compared as well.
"""

import copy
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from ..._torch import call_hooks
from ...nn.grid import Grid
from .assemble import Assembled, assemble, calling_of, with_values
from .origin import Origin
from .replacements import WITHOUT_NORM, Calling

# The largest difference that counts as agreement, as a share of the largest value. Knots that were rounded to
# float32 move a gradient by up to 1e-5 even in float64.
TOLERANCE = {torch.float64: 1e-4, torch.float32: 1e-3}
# The standard deviations of a probe's rows. The last shows a clamp far outside the grid.
SCALES = (0.3, 1.0, 1.0, 3.0, 30.0)
# A probe that lands within rounding of a kink has another gradient, so one that fails is drawn again.
DRAWS = 3
# The parameters that place the curves, and so keep their values when the others are drawn.
_PLACING = re.compile(r"(grid|mask|affine)$")
# The errors of a layer whose own GPU kernels are not installed, or have no GPU to run on.
_NO_KERNEL = re.compile(r"cuda|triton|gpu|driver|ImportError|ModuleNotFoundError|NameError", re.IGNORECASE)


class _CannotRun(ValueError):
    """The layer raised an error on a probe."""


class Verified(NamedTuple):
    origin: Origin
    calling: Calling
    note: str = ""
    """What the user should know although the layer is replaced."""


def held(value: Any, depth: int = 3) -> Iterator[Any]:
    """`value`, and whatever lies inside it if it is a list, tuple, set or dict."""
    yield value
    if depth and isinstance(value, list | tuple | set | dict):
        for each in value.values() if isinstance(value, dict) else value:
            yield from held(each, depth - 1)


def _difference(ours: Tensor, theirs: Tensor, by_row: bool = False) -> float:
    """The largest difference as a share of the largest value, wherever `theirs` is finite."""
    floor, rows = torch.finfo(ours.dtype).eps ** 0.5, len(theirs) if by_row else 1
    ours, theirs = (each.detach().reshape(rows, -1) for each in (ours, theirs))
    known = theirs.isfinite()
    sizes = theirs.abs().where(known, 0).amax(1)
    errors = (ours - theirs).abs().where(known, 0).amax(1) / (sizes.clamp(min=sizes.median()) + floor)
    return errors.nan_to_num(torch.inf).max().item()


class _Probe:
    """The comparison of a layer with one description of it, on one device and in one dtype."""

    def __init__(self, layer: nn.Module, origin: Origin, device: torch.device, dtype: torch.dtype) -> None:
        self.layer, self.origin = layer, origin
        self.factory: dict[str, Any] = {"device": device, "dtype": dtype}
        self.tolerance, self.generator = TOLERANCE[dtype], torch.Generator().manual_seed(0)

    def _draw(self, draw: Any, shape: Any) -> Tensor:
        return draw(shape, generator=self.generator, device="cpu", dtype=torch.float32).to(**self.factory)

    def _moved(self, key: str, tensor: Tensor, random: bool) -> Tensor:
        values, trained = with_values(key, tensor.detach()), isinstance(tensor, nn.Parameter)
        if not values.is_floating_point():
            return values.to(self.factory["device"], copy=True)
        if random and trained and not _PLACING.search(key):
            # Between 0.5 and 1.5 in size, and for a matrix divided by about the root of its width.
            values = self._draw(torch.rand, values.shape).mul_(2).sub_(1)
            values += values.sign() / 2
            values /= 1 if values.dim() < 2 or key.endswith("scale") else values.numel() ** 0.25
        else:
            values = values.to(**self.factory, copy=True)
        return nn.Parameter(values, tensor.requires_grad) if trained else values

    def _copy(self, random: bool) -> nn.Module:
        memo: dict[int, Any] = {}
        for path, module in self.layer.named_modules():
            memo |= {id(hooks): type(hooks)() for hooks in call_hooks(module)}
            for name, value in (module._parameters | module._buffers | vars(module)).items():
                for tensor in held(value):
                    if isinstance(tensor, Tensor) and id(tensor) not in memo:
                        memo[id(tensor)] = self._moved(f"{path}.{name}".lstrip("."), tensor, random)
        if self.origin.source == "conv_kan":  # its norms are kept, and may fit only one size of image
            memo |= {id(norm): nn.Softsign() for norm in self.layer.get_submodule("layer_norm").children()}
        layer = copy.deepcopy(self.layer, memo)
        for module in layer.modules():
            module.training = random
        return layer

    def _shapes(self, ours: Any) -> list[tuple[int, ...]]:
        """The shape of an input that the layer must take, and then those that it may refuse."""
        rows = len(SCALES) + 1
        if self.origin.source == "conv_kan":
            conv = ours.conv
            axes = enumerate(zip(conv.kernel_size, conv.dilation, conv.stride, strict=True))
            return [(rows, conv.in_channels, *(gap * (k - 1) + step + 1 + n for n, (k, gap, step) in axes))]
        if self.origin.source == "kat":
            width = 3 * ours.groups
            return [(rows, 5, width), (rows, width), (rows, width, 2, width)]
        width, length = ours.in_features, 2 if ours.out_features == 3 else 3
        return [(rows, width), (rows, length, width), (rows, 1, width), (rows, 2, length, width)]

    def _input(self, ours: nn.Module, shape: tuple[int, ...]) -> Tensor:
        """A row at each of `SCALES`, and one over the grid, which may be in any units."""
        x = torch.stack([scale * self._draw(torch.randn, shape[1:]) for scale in (*SCALES, 1.0)])
        if grid := next((module for module in ours.modules() if isinstance(module, Grid)), None):
            low, high = grid.function.bounds(grid.points).aminmax()
            x[-1] = low + (high - low) * self._draw(torch.rand, shape[1:])
        return x

    def _run(self, module: nn.Module, x: Tensor, keywords: dict[str, Any]) -> tuple[Any, Tensor]:
        """The output, and the state that it left the CPU's generator in. Each run starts from the same."""
        device = self.factory["device"]
        with torch.random.fork_rng([device] if device.type == "cuda" else []):
            return module(x.clone(), **keywords), torch.get_rng_state()

    def _theirs(self, layer: nn.Module, x: Tensor, keywords: dict[str, Any]) -> tuple[Any, Tensor]:
        try:
            return self._run(layer, x, keywords)
        except Exception as error:
            message = f"{type(error).__name__}: {error}".splitlines()[0]
            raise _CannotRun(f"on an input of shape {list(x.shape)} it raised {message}") from None

    def _expect(self, what: str, difference: float) -> None:
        if difference > self.tolerance:
            raise ValueError(
                f"{what} differs from {self.origin.source}'s by {difference:.1e} of the largest value, "
                "so it computes something else"
            )

    def _compare(self, layer: nn.Module, ours: nn.Module, x: Tensor, **keywords: Any) -> list[Any]:
        """Check the outputs of one call, and return the first of ours and of theirs."""
        (expected, their_state), (found, state) = (
            self._theirs(layer, x, keywords),
            self._run(ours, x, keywords),
        )
        if not their_state.equal(state):
            raise ValueError(f"it draws random numbers, as in dropout, where {self.origin.source} does not")
        found, expected = (each if isinstance(each, tuple) else (each,) for each in (found, expected))
        what = f"its output for an input of shape {list(x.shape)}"
        if [getattr(each, "shape", None) for each in expected] != [each.shape for each in found]:
            raise ValueError(f"{what} has another shape or type than {self.origin.source}'s")
        for pair in zip(found, expected, strict=True):
            self._expect(what, _difference(*pair, by_row=True))
        return [found[0], expected[0]]

    @torch.no_grad()
    def _check_outputs(self, layer: nn.Module, ours: Any) -> Calling:
        """Find how `layer` is called, make `ours` follow it, and compare the two on each kind of call."""
        inputs, calling = [self._input(ours, shape) for shape in self._shapes(ours)], calling_of(layer)
        taken = []
        for x in inputs:
            try:
                y = self._theirs(layer, x, {})[0]
            except _CannotRun:
                if x is inputs[0]:
                    raise
                continue
            if x.dim() == 3 and x.shape[1] == 1 and isinstance(y, Tensor) and y.shape[1:-1] == x.shape[:1]:
                continue  # it is made for rows, and has broadcast this input by accident
            taken.append(x)
            if self.origin.source == "pykan" and isinstance(y, tuple) and len(list(ours.blocks())) == 1:
                calling = calling._replace(edge_values=True)
            if isinstance(y, Tensor) and x.dim() > 2 == y.dim():
                calling = calling._replace(flattens=True)
        ours.calling = calling
        for x in taken:
            self._compare(layer, ours, x)
        for name, _ in calling.defaults:
            if self.origin.source == "fast_kan" and name in WITHOUT_NORM:
                self._compare(layer, ours, inputs[0], **{name: WITHOUT_NORM[name]})
        return calling

    def _check_gradients(self, layer: nn.Module, ours: Assembled) -> str:
        """Compare the gradients of the input and of each parameter, and return a note for the user."""
        x = self._input(ours.module, self._shapes(ours.module)[0]).requires_grad_()
        for name, key in ours.keys.items():
            ours.module.get_parameter(name).requires_grad_()
            layer.get_parameter(key).requires_grad_()
        y, their_y = self._compare(layer, ours.module, x)
        if not their_y.isfinite().any() or not their_y.requires_grad:
            raise ValueError("its output on a probe is not finite or has no gradient")
        # Each row's gradient is scaled to its output, so that the largest row does not drown the others.
        sizes = y.detach().abs().nan_to_num(1, 1).flatten(1).amax(1).clamp(min=1)
        grad_y = self._draw(torch.randn, y.shape) / sizes.view(-1, *[1] * (y.dim() - 1))
        state = layer.state_dict(keep_vars=True)
        trained = {key: state[key] for key in self.origin.shapes if state[key].requires_grad}
        their_grad_x, *their_grads = torch.autograd.grad(
            their_y, [x, *trained.values()], grad_y.to(their_y.dtype), materialize_grads=True
        )
        parameters = map(ours.module.get_parameter, ours.keys)
        grad_x, *grads = torch.autograd.grad(y, [x, *parameters], grad_y, materialize_grads=True)
        # Autograd takes our gradients back through the conversion, into the layout of the layer's own.
        tensors = list(ours.tensors.values())
        grads = [grad.reshape(each.shape).to(each) for grad, each in zip(grads, tensors, strict=True)]
        found = dict(
            zip(ours.leaves, torch.autograd.grad(tensors, list(ours.leaves.values()), grads), strict=True)
        )
        factor = 1.0
        if self.origin.source == "faster_kan" and _difference(grad_x, their_grad_x) > self.tolerance:
            factor = state["rbf.inv_denominator"].item()
        self._expect("its input's gradient", _difference(factor * grad_x, their_grad_x, by_row=True))
        for key, expected in zip(trained, their_grads, strict=True):
            if key in found:
                scaled = found[key] * (factor if key.startswith("layernorm.") else 1)
                self._expect(f"the gradient of its {key}", _difference(scaled, expected))
            elif expected.nan_to_num(0).any():
                raise ValueError(f"it trains {key}, which our layer holds fixed")
        return (
            "" if factor == 1 else "its backward pass was off by a factor of inv_denominator; ours is exact"
        )

    def run(self) -> Verified:
        adapted = Calling(input_name="")  # any but the plain one, so that the class can follow what is found
        layer = self._copy(random=False)
        calling = self._check_outputs(layer, assemble(layer, self.origin, adapted).module)
        for draw in range(1, DRAWS + 1):
            layer = self._copy(random=True)
            try:
                note = self._check_gradients(layer, assemble(layer, self.origin, calling))
                break
            except ValueError:
                if draw == DRAWS:
                    raise
        return Verified(self.origin, calling, note)


def _on_first_that_runs(layer: nn.Module, origin: Origin) -> Verified:
    """Probe in float64 on the CPU, unless the layer runs only in float32 or on a GPU."""
    cpu, home = torch.device("cpu"), next(iter(layer.state_dict().values())).device
    places = [(cpu, torch.float64), (cpu, torch.float32)]
    if home.type not in ("cpu", "meta"):
        places.append((home, torch.float32))
    for device, dtype in places:
        try:
            with torch.autocast(device.type, enabled=False):
                return _Probe(layer, origin, device, dtype).run()
        except _CannotRun as error:
            reason = str(error)
    if origin.source == "kat" and _NO_KERNEL.search(reason):
        note = "not compared, since its own GPU kernel does not run here"
        return Verified(origin, calling_of(layer)._replace(takes_images=False), note)
    raise ValueError(f"it could not be compared with ours: {reason}")


def verify(layer: nn.Module, origins: list[Origin]) -> Verified:
    """The first of `origins` that describes `layer`. Otherwise raises the first one's `ValueError`."""
    errors = []
    for origin in origins:
        try:
            return _on_first_that_runs(layer, origin)
        except ValueError as error:
            errors.append(error)
    raise errors[0]
