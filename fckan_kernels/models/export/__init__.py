"""Models out of Python: as C source, and as ONNX."""

from .c_files import export_c
from .onnx_file import export_onnx
from .pipeline import Pipeline

__all__ = ["Pipeline", "export_c", "export_onnx"]
