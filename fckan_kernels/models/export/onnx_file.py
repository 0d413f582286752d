"""A model as an ONNX file of standard operators."""

import importlib.util
import json
import os
from typing import Any

import torch

from ..atomic import write_atomically
from .pipeline import Pipeline, PipelineModule, exportable


def export_onnx(model: Any, path: str | os.PathLike[str]) -> None:
    """Write a network or a fitted estimator, from `x` to `y`, each float32 with any number of rows.

    An estimator takes its columns as `export_c` describes them, and lists them in the file's metadata.
    """
    if importlib.util.find_spec("onnxscript") is None:
        raise RuntimeError("writing ONNX needs the onnxscript package; pip install onnxscript")
    exported = exportable(model, torch.float32)
    module: torch.nn.Module
    if isinstance(exported, Pipeline):
        module, inputs = PipelineModule(exported).eval(), len(exported.columns)
        columns = [{"name": c.name, "kind": c.kind, "categories": c.categories} for c in exported.columns]
        metadata = {"columns": json.dumps(columns), "outputs": json.dumps(list(exported.outputs))}
    else:
        module, inputs, metadata = exported, exported.in_features, {}
    program = torch.onnx.export(
        module,
        (torch.zeros(2, inputs, dtype=torch.float32),),
        input_names=["x"],
        output_names=["y"],
        dynamic_shapes=({0: torch.export.Dim("rows")},),
        verbose=False,
    )
    assert program is not None
    program.model.metadata_props.update(metadata)
    write_atomically(path, program.model_proto.SerializeToString())
