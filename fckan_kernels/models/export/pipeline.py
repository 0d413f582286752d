"""What export works on: a frozen copy of a model, and an estimator's steps in operators that ONNX has."""

import copy
import math
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn

from ..._torch import uncompiled
from ...nn import Network
from ..pipeline import Feature, Pipeline, Scale


def readout(pipeline: Pipeline) -> dict[str, Tensor]:
    """The arrays that follow the network, in float64."""
    arrays = {name: getattr(pipeline.linear, name) for name in ("bias", "scaled", "centre", "raw")}
    arrays |= {"offset": pipeline.offset, "unit": pipeline.unit}
    return {name: torch.tensor(each, dtype=torch.float64, device="cpu") for name, each in arrays.items()}


def exportable(model: Any, dtype: torch.dtype) -> Network | Pipeline:
    """A frozen copy of a network or an estimator, on the CPU, in eval mode and in `dtype`."""
    if hasattr(model, "as_pipeline"):
        pipeline = model.as_pipeline()
        return replace(pipeline, network=exportable(pipeline.network, dtype))
    network = uncompiled(model)
    if not isinstance(network, Network):
        raise TypeError(
            "expected a KAN, an FCKAN, one of their layers, a preset or a fitted estimator to export, "
            f"got {type(network).__name__}"
        )
    return copy.deepcopy(network).cpu().to(dtype).eval().requires_grad_(False)


def _exact(value: Any) -> Tensor:
    """A float64 constant. ONNX's exporter would round a plain number to float32."""
    return torch.tensor(value, dtype=torch.float64)


def _raw(feature: Feature, x: Tensor) -> Tensor:
    cells = x[:, feature.column]
    if feature.mixture:
        _, weights, centres = zip(*feature.mixture, strict=True)
        cells = ((x[:, feature.columns] - _exact(centres)) * _exact(weights)).sum(1)
    empty = cells.isnan()
    if feature.missing:
        return empty.double()
    if feature.first_day is not None:
        cells = cells.floor() - _exact(feature.first_day)
        if feature.period:
            cells = cells - _exact(feature.period) * (cells / _exact(feature.period)).floor()
    if feature.table:
        known = (cells >= 0) & (cells < len(feature.table))
        cells = _exact(feature.table)[torch.where(known, cells, _exact(len(feature.table) - 1)).long()]
    elif feature.period:
        cells = torch.sin(_exact(2 * math.pi) * (cells / _exact(feature.period) + _exact(feature.phase)))
    return torch.where(empty, _exact(feature.fill), cells)


def _bent(scale: Scale, raw: Tensor) -> Tensor:
    if scale.knots:
        knots, levels = _exact(scale.knots), _exact(scale.levels)
        shares = ((raw[:, None] - knots[:-1]) / (knots[1:] - knots[:-1])).clamp(0, 1)
        return levels[0] + (shares * (levels[1:] - levels[:-1])).sum(1)
    return raw if scale.log_shift is None else (raw + _exact(scale.log_shift)).clamp(min=0).log()


class PipelineModule(nn.Module):
    """From `[rows, columns]` to predictions, in operators that ONNX has. It scales in float64."""

    def __init__(self, pipeline: Pipeline) -> None:
        super().__init__()
        self.pipeline, self.network, self.arrays = pipeline, pipeline.network, readout(pipeline)
        self.reaches = _exact(pipeline.reaches)
        self.frames = _exact([(s.offset, s.unit, s.low, s.high, *s.limits) for s in pipeline.scales]).T

    def forward(self, x: Tensor) -> Tensor:
        pipeline, arrays, cells = self.pipeline, self.arrays, x.double()
        raws = [_raw(feature, cells) for feature in pipeline.features]
        bent = torch.stack([_bent(*pair) for pair in zip(pipeline.scales, raws, strict=True)], 1)
        offset, unit, low, high, least, most = self.frames.unbind()
        t = ((bent - offset) / unit).clamp(least, most)
        inside = t.clamp(low, high)
        z = inside + (t - inside) / (1 + (t - inside).abs())
        y = arrays["bias"] + z @ arrays["scaled"] + (torch.stack(raws, 1) - arrays["centre"]) @ arrays["raw"]
        y = y + self.network(z[:, : self.network.in_features].clamp(*self.reaches.unbind()).float())
        y = y * arrays["unit"] + arrays["offset"]
        if max(pipeline.floor) > -math.inf:
            y = torch.maximum(y, _exact(pipeline.floor))
        if min(pipeline.ceiling) < math.inf:
            y = torch.minimum(y, _exact(pipeline.ceiling))
        if pipeline.link == "exp":
            y = y.exp()
        if pipeline.link == "binary":
            y = torch.cat([-y, y], 1)
        if pipeline.classifies:
            y = y.softmax(1) if pipeline.link == "softmax" else y.sigmoid()
        return y.float()
