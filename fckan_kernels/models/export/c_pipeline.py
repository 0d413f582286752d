"""C for an estimator's steps around its network. They are in double, for columns with large offsets."""

import functools
import math

from ..pipeline import Feature, Pipeline, Scale
from .c_source import Source, literal
from .c_steps import write_network
from .pipeline import readout

_double = functools.partial(literal, ctype="double")


def _raw(source: Source, feature: Feature) -> str:
    cell = f"x[{feature.column}]"
    if feature.missing:
        return f"isnan({cell}) ? 1 : 0"
    value = f"(double){cell}"
    if feature.mixture:
        terms = (
            f"{_double(weight)} * ((double)x[{k}] - {_double(centre)})"
            for k, weight, centre in feature.mixture
        )
        cell = value = f"({' + '.join(terms)})"
    if feature.first_day is not None:
        value = f"(floor({value}) - {_double(feature.first_day)})"
        if feature.period:
            value = f"{value} - {_double(feature.period)} * floor({value} / {_double(feature.period)})"
    if feature.table:
        value = (
            f"@category({value}, {source.table('categories', feature.table, 'double')}, {len(feature.table)})"
        )
    elif feature.period:
        value = f"sin({math.tau} * ({value} / {_double(feature.period)} + {_double(feature.phase)}))"
    return f"isnan({cell}) ? {_double(feature.fill)} : {value}"


def _bent(source: Source, scale: Scale, raw: str) -> str | None:
    if scale.knots:
        knots, levels = (source.table(name, getattr(scale, name), "double") for name in ("knots", "levels"))
        return f"@interpolate({raw}, {knots}, {levels}, {len(scale.knots)})"
    return None if scale.log_shift is None else f"log(fmax({raw} + {_double(scale.log_shift)}, 0))"


def write_pipeline(source: Source, pipeline: Pipeline) -> None:
    """From the columns in `x` to the predictions in `y`."""
    inputs, outputs = len(pipeline.features), pipeline.network.out_features
    arrays = {name: source.table(name, each, "double") for name, each in readout(pipeline).items()}
    for name, size in (("raw", inputs), ("bent", inputs), ("out", outputs)):
        source.array(name, size, "double")
    source.array("v0", pipeline.network.in_features)
    for k, (feature, scale) in enumerate(zip(pipeline.features, pipeline.scales, strict=True)):
        raw = f"raw[{k}]"
        source.add(f"{raw} = {_raw(source, feature)};", f"bent[{k}] = {_bent(source, scale, raw) or raw};")
    frames = [(each.offset, each.unit, *each.limits, each.low, each.high) for each in pipeline.scales]
    source.each(outputs, f"out[o] = {arrays['bias']}[o];")
    with source.block(f"for (int i = 0; i < {inputs}; i++)"):
        source.add(
            f"const double *f = {source.table('scaling', frames, 'double')} + 6 * i;",
            "const double z = @soften(@clip((bent[i] - f[0]) / f[1], f[2], f[3]), f[4], f[5]);",
            f"const double r = raw[i] - {arrays['centre']}[i];",
        )
        reach = source.table("reach", pipeline.reaches.T.tolist(), "double")
        with source.block(f"if (i < {pipeline.network.in_features})"):
            source.add(f"v0[i] = (float)@clip(z, {reach}[2 * i], {reach}[2 * i + 1]);")
        edge = f"[i * {outputs} + o]"
        source.each(outputs, f"out[o] += z * {arrays['scaled']}{edge} + r * {arrays['raw']}{edge};")
    last = write_network(source, pipeline.network)
    source.add("")
    source.each(
        outputs, f"out[o] = (out[o] + (double){last}[o]) * {arrays['unit']}[o] + {arrays['offset']}[o];"
    )
    # These are comparisons because `fmax` and `fmin` would turn a NaN into the bound.
    for beyond, bounds in (("<", pipeline.floor), (">", pipeline.ceiling)):
        for k, bound in enumerate(bounds.tolist()):
            if math.isfinite(bound):
                source.add(f"if (out[{k}] {beyond} {_double(bound)}) out[{k}] = {_double(bound)};")
    _write_link(source, pipeline.link, outputs)


def _write_link(source: Source, link: str, outputs: int) -> None:
    if link == "binary":
        source.each(2, "y[o] = (float)(1 / (1 + exp(o ? -out[0] : out[0])));")
    elif link == "softmax":
        source.add("double top = out[0], total = 0;")
        source.each(outputs, "top = fmax(top, out[o]);")
        source.each(outputs, "total += out[o] = exp(out[o] - top);")
        source.each(outputs, "y[o] = (float)(out[o] / total);")
    else:
        value = {"sigmoid": "(1 / (1 + exp(-out[o])))", "exp": "exp(out[o])", "identity": "out[o]"}[link]
        source.each(outputs, f"y[o] = (float){value};")
