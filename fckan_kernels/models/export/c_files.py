"""A model as one C source and its header."""

import os
from pathlib import Path
from typing import Any

import torch

from ..._torch import has_hooks
from ...nn import Network
from ..atomic import write_atomically
from .c_names import identifier, quoted
from .c_pipeline import write_pipeline
from .c_source import Source
from .c_steps import write_network
from .pipeline import Pipeline, exportable

# The most parameters that `export_c` takes. They make about 250 MB of source.
MAX_WEIGHTS = 2**24

_KINDS = {"number": "", "date": ", in days since 1970", "ignored": ", not read", "category": ":"}
_DECLARATION = """#ifdef __cplusplus
extern "C"
#endif
void {name}(const float *x, float *y);
"""
_HEADER = """/* A Kolmogorov-Arnold network, written by fckan_kernels.export_c. Link with the maths library.
 *
 * {name}(x, y) reads one row of {inputs} inputs and writes its {outputs} outputs. It keeps no state.
 * Flash: {tables} bytes of constants, and at most about {code} of code.
 * Stack: at most about {stack} bytes. Both are for an optimised build, and leave out the maths library's own.
{legend} */
#ifndef {macro}_H_INCLUDED
#define {macro}_H_INCLUDED

#define {macro}_INPUTS {inputs}
#define {macro}_OUTPUTS {outputs}
#define {macro}_FLASH_BYTES {flash}
#define {macro}_STACK_BYTES {stack}

{declaration}
#endif
"""
_SOURCE = """/* Written by fckan_kernels.export_c; its header describes it. */
#include <math.h>

{declaration}{helpers}{tables}
void @(const float *x, float *y) {{
{body}
}}
"""


def export_c(model: Any, path: str | os.PathLike[str]) -> None:
    """Write a model, in eval mode, as a C99 source that needs only `math.h`, and its header beside it.

    Args:
        model: A layer, network or preset of built-in functions, or a fitted estimator.
        path: Such as `net.c`, which gives `net.h` too and `void net(const float *x, float *y)`, for one row.

    Example:
        >>> import tempfile
        >>> from fckan_kernels import KAN
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     export_c(KAN([2, 5, 1]), f"{folder}/net.c")
        ...     sorted(os.listdir(folder))
        ['net.c', 'net.h']
    """
    path = Path(path)
    if path.suffix not in (".c", ".cc", ".cpp"):
        raise ValueError(f"expected a path that ends in .c, got {path.name!r}")
    name, source, exported = identifier(path.stem), Source(), exportable(model, torch.float64)
    network = exported.network if isinstance(exported, Pipeline) else exported
    _check(network)
    with torch.no_grad():
        if isinstance(exported, Pipeline):
            inputs, outputs, legend = len(exported.columns), len(exported.outputs), _legend(exported)
            write_pipeline(source, exported)
        else:
            inputs, outputs, legend = network.in_features, network.out_features, ""
            source.add("const float *v0 = x;")
            source.each(outputs, f"y[o] = {write_network(source, network)}[o];")
    helpers, body = source.code()
    declaration = _DECLARATION.format(name=name)
    text = _SOURCE.format(declaration=declaration, helpers=helpers, tables=source.tables(), body=body)
    code = len(helpers) + len(body)  # measured on a Cortex-M4, machine code is smaller than its text
    sizes = {"tables": source.table_bytes, "code": code, "flash": source.table_bytes + code}
    header = _HEADER.format(
        name=name,
        macro=name.upper(),
        inputs=inputs,
        outputs=outputs,
        stack=source.stack_bytes,
        legend=legend,
        declaration=declaration,
        **sizes,
    )
    write_atomically(path, text.replace("@(", f"{name}(").replace("@", f"{name}_").encode())
    write_atomically(path.with_suffix(".h"), header.encode())


def _check(network: Network) -> None:
    if (count := sum(each.numel() for each in network.parameters())) > MAX_WEIGHTS:
        raise ValueError(f"expected at most {MAX_WEIGHTS:,} parameters for C, got {count:,}; use ONNX")
    if type(network).forward is not Network.forward or "forward" in vars(network):
        raise ValueError(f"C cannot be written for {type(network).__name__}'s own forward")
    for name, module in network.named_modules():
        if module is not network.stages and has_hooks(module):
            raise ValueError(f"C cannot be written for the hook on {name or 'the model'}; remove it first")
    for name, tensor in (*network.named_parameters(), *network.named_buffers()):
        if not tensor.float().isfinite().all():
            raise ValueError(f"expected {name} to be finite in float32, got NaN or inf")


def _legend(pipeline: Pipeline) -> str:
    lines = ["", "A missing cell is NAN, and a category is its number below, or -1 for any other."]
    for k, column in enumerate(pipeline.columns):
        lines.append(f"x[{k}]: {quoted(column.name)}{_KINDS[column.kind]}")
        lines += [f"  {code}: {quoted(category)}" for code, category in enumerate(column.categories)]
    meaning = "the probability of " if pipeline.classifies else ""
    lines += [f"y[{k}]: {meaning}{quoted(name)}" for k, name in enumerate(pipeline.outputs)]
    return "".join(f" * {line}".rstrip() + "\n" for line in lines)
