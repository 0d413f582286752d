"""A network in a few lines: one for each branch."""

import itertools
import textwrap

from torch import nn

from ..functions import Function, GridBasis
from .spec import BlockSpec, NetworkSpec, StageSpec

_FLAGS = ("input_affine", "mask", "affine", "batch_norm", "output_affine")
_VALUES = ("norm", "dropout", "activation")


def _function(function: Function) -> str:
    """A function's name and size. The grid's range is left out, since one for each input would fill pages."""
    if isinstance(function, GridBasis):
        size = f"grid_size{'=' if isinstance(function.grid_size, int) else '<='}{function.largest_size}"
        learned = ", learn_grid=True" if function.learn_grid else ""
        return f"{function.name}({size}, spline_order={function.spline_order}{learned})"
    settings = ", ".join(f"{name}={value!r}" for name, value in function.keywords().items())
    return f"{function.name}({settings})" if settings else function.name


def _block(block: BlockSpec) -> str:
    terms = " + ".join(
        _function(term.function) + f" + {term.base_name}" * bool(term.base) for term in block.terms
    )
    values = [f"{name}={getattr(block, name)!r}" for name in _VALUES if getattr(block, name)]
    if block.fixed:
        values.append(f"{len(block.fixed)} fixed")
    return ", ".join([terms, *values, *(name for name in _FLAGS if getattr(block, name))])


def _width(block: BlockSpec) -> str:
    return str((block.out_features - block.products, block.products) if block.products else block.nodes)


def _branch(branch: tuple[BlockSpec, ...]) -> list[str]:
    """One line for each run of like layers."""
    runs = [(text, list(blocks)) for text, blocks in itertools.groupby(branch, _block)]
    return [f"{' -> '.join([str(run[0].in_features), *map(_width, run)])}: {text}" for text, run in runs]


def _stage(stage: StageSpec) -> list[str]:
    lines = [line for branch in stage.branches for line in _branch(branch)]
    return lines if stage.combine is None else [*lines, f"combine={stage.combine!r}"]


def describe(spec: NetworkSpec) -> list[str]:
    return [line for stage in spec.stages for line in _stage(stage)]


def framed(module: nn.Module, lines: list[str]) -> str:
    """`lines` under the name of the class, followed by any children that a subclass has added."""
    added = [pair for pair in module.named_children() if pair[0] not in ("stages", "layers")]
    text = "\n".join([*lines, *(f"({name}): {child!r}" for name, child in added)])
    inner = f"\n{textwrap.indent(text, '  ')}\n" if "\n" in text else text
    return f"{type(module).__name__}({inner})"
