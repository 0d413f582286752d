"""A network's mean squared error as a problem for Levenberg-Marquardt."""

import copy
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor, nn

from ...nn import Network
from ...nn.state.reparametrized import deep_copy, linear_parameter, to_float64
from ...nn.term import on_edges
from ..input_units import follow_inputs
from ..output_units import match_outputs, moments, output_affine, parameter_units, spreads_of
from .jacobian import add_gram, jacobian, trained
from .levenberg import Local

# A step solves a dense system. At this size a matrix takes 130 MB, and each target value 8 million products.
MAX_PARAMETERS = 4096
# The targets' spread and its inverse are at most this, so that float64 holds their squares.
MAX_SPREAD = 1e150
# How many elements of the Jacobian are held at a time.
CHUNK_ELEMENTS = 2**22
# The most rows whose derivatives are made at a time. More would leave the cache before they are multiplied.
BLOCK_ROWS = 2048
# Squared errors, as shares of a target's variance. Below `FITTED` a model counts as fitted. Below `CLOSE` it
# is kept as it is even if its inputs miss its curves.
FITTED, CLOSE = 0.5, 0.01


def _in_use(model: Network) -> Tensor:
    """For each element of the trained parameters, whether it is not on a removed edge."""
    used: dict[nn.Parameter | None, Tensor] = {}
    for block in model.blocks():
        live = torch.ones(1, 1, dtype=torch.bool) if block.mask is None else block.mask.cpu() != 0
        for term in block.terms:
            for module, name in term.edge_weights():
                if (parameter := linear_parameter(module, name)) is not None:
                    used[parameter] = on_edges(live, parameter) | used.get(parameter, False)
    parts = [used.get(p, torch.tensor(True)).expand(p.shape).flatten() for p in trained(model).values()]
    return torch.cat(parts) if parts else torch.zeros(0, dtype=torch.bool)


class SquaredError:
    """The error of a float64 copy of `model`: the sum over the columns of `y` (`[rows, out]`) of the mean
    squared error as a share of that column's variance.

    `weights` (`[rows]`) count each row. A point holds the trained parameters, each in its own `units`. A
    model that has yet to fit is first given the units of `x` and `y`.
    """

    def __init__(self, model: Network, x: Tensor, y: Tensor, weights: Tensor | None = None) -> None:
        in_use = _in_use(model).to(x.device)
        if not 0 < (count := int(in_use.sum())) <= MAX_PARAMETERS:
            raise ValueError(
                f"expected a model of 1 to {MAX_PARAMETERS:,} trained parameters for least squares, got "
                f"{count:,}; train a larger one with Adam, and prune it or freeze some layers first"
            )
        self.used = None if count == len(in_use) else in_use.nonzero()[:, 0]
        self.x, self.y = x.detach().double(), y.detach().double()
        weights = torch.ones_like(self.y[:, 0]) if weights is None else weights.detach().double()
        self.shares = weights / weights.sum()
        self.spreads = spreads_of(self.y[weights > 0], self.shares[weights > 0])
        for spread in self.spreads.tolist():
            if not 1 / MAX_SPREAD <= spread <= MAX_SPREAD:
                raise ValueError(
                    f"expected y to have a spread from {1 / MAX_SPREAD:g} to {MAX_SPREAD:g}, "
                    f"got {spread:.2g}; change its unit"
                )
        self.factors = self.shares.sqrt()[:, None] / self.spreads
        self.rows = max(1, CHUNK_ELEMENTS // (len(in_use) * y.shape[1]))
        self._block, self._held = min(self.rows, BLOCK_ROWS), self.y.new_empty(0)
        self.model = to_float64(deep_copy(model)).eval()
        self.initial_error = self._take_units(next(model.parameters()).dtype)
        self.parameters = list(trained(self.model).values())
        # Steps are damped alike in all coordinates, so the weights that carry y's units are measured in them.
        units, one = parameter_units(self.model, self.spreads), self.y.new_ones(())
        self.units = self.coordinates([units.get(parameter, one) for parameter in self.parameters])
        self._values = torch.cat([parameter.detach().flatten() for parameter in self.parameters])
        parts = self._values.split([parameter.numel() for parameter in self.parameters])
        for parameter, part in zip(self.parameters, parts, strict=True):
            parameter.data = part.view_as(parameter)  # so that one write sets them all
        self.start = self.coordinates([parameter.detach() for parameter in self.parameters]) / self.units

    def coordinates(self, values: list[Tensor]) -> Tensor:
        """One value for each coordinate of a point, from a tensor that broadcasts to each parameter."""
        pairs = zip(values, self.parameters, strict=True)
        flat = torch.cat([value.expand(parameter.shape).flatten() for value, parameter in pairs])
        return flat if self.used is None else flat[self.used]

    def indices(self) -> dict[Any, Tensor]:
        """For each element of each parameter, its index in a point, or -1 if it has none."""
        flat = torch.full_like(self._values, -1, dtype=torch.long)
        flat[slice(None) if self.used is None else self.used] = torch.arange(len(self.start)).to(flat)
        parts = flat.split([parameter.numel() for parameter in self.parameters])
        return {p: part.view_as(p) for p, part in zip(self.parameters, parts, strict=True)}

    def restrict(self, point: Tensor, free: Tensor) -> None:
        """Start from `point`, and from now on leave the coordinates that are not `free` as they are there."""
        self._set(point)
        self.used = free.nonzero()[:, 0] if self.used is None else self.used[free]
        self.start, self.units = point[free], self.units[free]

    def on_rows(self, rows: Tensor) -> "SquaredError":
        """The error of the same model on the rows with these indices."""
        part = copy.copy(self)
        part.x, part.y, part.shares = self.x[rows], self.y[rows], self.shares[rows] / self.shares[rows].sum()
        part.factors = part.shares.sqrt()[:, None] / self.spreads
        return part

    def sample(self, count: int) -> "SquaredError":
        """The error on `count` of the rows that count, always the same ones."""
        rows = self.shares.nonzero()[:, 0]
        order = torch.randperm(len(rows), generator=torch.Generator().manual_seed(0), device="cpu")
        return self.on_rows(rows[order[:count]])

    def _take_units(self, dtype: torch.dtype) -> float:
        """Scale the copy to the units of the data, unless it already fits. Returns the error that it had."""
        outputs = self._outputs()
        errors = ((outputs - self.y) * self.factors).square().sum(0).nan_to_num(torch.inf, torch.inf)
        unfitted = (errors > FITTED) & ~self._fits_but_for_noise(outputs, errors)
        counted = self.shares > 0
        if errors.max() > CLOSE and follow_inputs(self.model, self.x[counted], by_grids=not unfitted.all()):
            self._round_buffers(dtype)
            outputs, unfitted = self._outputs(), torch.ones_like(unfitted)
        if not outputs.isfinite().all():
            raise ValueError("expected the model's outputs on x to be finite, got NaN or inf")
        if unfitted.any():
            match_outputs(self.model, outputs[counted], self.y[counted], self.shares[counted], unfitted)
            self._round_buffers(dtype)
        self.moved = bool(unfitted.any())
        return float(errors.sum())

    def _fits_but_for_noise(self, outputs: Tensor, errors: Tensor) -> Tensor:
        """Whether each output has its target's mean, and lowers the error by about its own variance."""
        (mean, deviation), wanted = moments(outputs, self.shares), moments(self.y, self.shares)[0]
        explained, centred = (deviation / self.spreads).square(), (mean - wanted).abs() < self.spreads / 20
        return centred & ((errors + explained - 1).abs() < explained / 2)

    @torch.no_grad()
    def _round_buffers(self, dtype: torch.dtype) -> None:
        """Round the copy's buffers as the model will store them, so that the fit makes up for that."""
        for buffer in filter(torch.is_floating_point, self.model.buffers()):
            buffer.copy_(buffer.to(torch.promote_types(dtype, torch.float32)))

    @torch.no_grad()
    def _outputs(self) -> Tensor:
        if len(self.x) <= self.rows:
            return self.model(self.x)
        return torch.cat([self.model(rows) for rows in self.x.split(self.rows)])

    def _set(self, point: Tensor) -> None:
        if self.used is None:
            torch.mul(point, self.units, out=self._values)
        else:
            self._values.index_copy_(0, self.used, point * self.units)

    @torch.no_grad()
    def write(self, point: Tensor, model: Network) -> None:
        """Give `model`, the original, the parameters in `point` and the units that the copy took."""
        self._set(point)
        for parameter, fitted in zip(trained(model).values(), self.parameters, strict=True):
            parameter.copy_(fitted.to(parameter.dtype))
        if self.moved:
            for block, fitted_block in zip(model.blocks(), self.model.blocks(), strict=True):
                block.adopt(fitted_block.spec)
            if self.model.stages[-1].output_affine is not None:
                output_affine(model)
            for name, buffer in self.model.named_buffers():
                if not (own := model.get_buffer(name)).equal(buffer := buffer.to(own.dtype).to(own.device)):
                    own.copy_(buffer)

    def outputs(self, point: Tensor) -> Tensor:
        """`[rows, out]`. It leaves `model` at `point`."""
        self._set(point)
        return self._outputs()

    def of_outputs(self, point: Tensor) -> Tensor:
        """Each output's part of the error, `[out]`."""
        return ((self.outputs(point) - self.y) * self.factors).square().sum(0)

    def __call__(self, point: Tensor) -> float:
        return float(self.of_outputs(point).sum())

    def derivatives(self, point: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
        """For each chunk of rows, the outputs at `point` and their derivatives in the weights in use."""
        self._set(point)
        for x in self.x.split(self._block):
            outputs, found = jacobian(self.model, x)
            yield outputs, found if self.used is None else found.index_select(2, self.used)

    def linearize(self, point: Tensor, emphasis: Tensor | float = 1.0) -> Local:
        """The error near `point`, with each output's residuals multiplied by its `emphasis`."""
        gradient, curvature = torch.zeros_like(point), point.new_zeros(len(point), len(point))
        factors = self.factors * emphasis
        # The memory is reused at each step, since allocating it takes longer than filling it.
        shape = (len(self.y) if self.is_held else self._block, self.y.shape[1], len(point))
        if self._held.shape != shape:
            self._held = point.new_empty(shape)
        residuals = torch.empty_like(self.y)
        for k, (outputs, found) in enumerate(self.derivatives(point)):
            rows = slice(k * self._block, k * self._block + len(found))
            residuals[rows] = (outputs - self.y[rows]) * factors[rows]
            derivatives = self._held[rows if self.is_held else slice(len(found))]
            derivatives = torch.mul(found, factors[rows, :, None], out=derivatives).flatten(0, 1)
            gradient.addmv_(derivatives.T, residuals[rows].flatten())
            add_gram(curvature, derivatives)
        self._last = point, residuals.flatten(), self._held.flatten(0, 1), factors
        value = float(residuals.square().sum())
        gradient, curvature = gradient * self.units, curvature.mul_(self.units).mul_(self.units[:, None])
        return Local(value, gradient, curvature, lambda at: float((self.of_outputs(at) * emphasis**2).sum()))

    def remainder(self, step: Tensor) -> tuple[float, Tensor]:
        """As `Stepper` takes it. It needs `is_held`."""
        point, before, derivatives, factors = self._last
        residuals = ((self.outputs(point + step) - self.y) * factors).flatten()
        unexplained = torch.addmv(residuals - before, derivatives, step * self.units, alpha=-1)
        return float(residuals @ residuals), (unexplained @ derivatives) * self.units

    @property
    def is_held(self) -> bool:
        """Whether the Jacobian is small enough to be held whole."""
        return len(self.x) <= self.rows
