"""A pytest plugin that saves Triton's interpreter most of its time, and changes nothing that it computes.

The interpreter swaps every name of `triton.language` for its own when a kernel starts, and again at each call
of a helper. Once a launch is enough. It also checks integers for overflow and then drops the result, and
builds a table of dtypes at each lookup.
"""

import dataclasses
import functools

import triton.language as tl
from triton.runtime import interpreter

_patch, _launch, _patched = interpreter._patch_lang, interpreter.GridExecutor.__call__, set()


def _patch_once(function):
    names = function.__globals__
    visible = names.get("tl") is tl, names.get("core") is tl.core
    if visible not in _patched:
        _patched.add(visible)
        return _patch(function)


def _launch_afresh(*arguments, **options):
    _patched.clear()
    return _launch(*arguments, **options)


interpreter._patch_lang, interpreter.GridExecutor.__call__ = _patch_once, _launch_afresh
_builder = interpreter.interpreter_builder
_builder.options = dataclasses.replace(_builder.options, sanitize_overflow=False)
_numpy_dtype = interpreter._get_np_dtype
_of_scalar = functools.cache(_numpy_dtype)
interpreter._get_np_dtype = lambda dtype: (_of_scalar if type(dtype) is tl.dtype else _numpy_dtype)(dtype)
