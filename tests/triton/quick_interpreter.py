"""A pytest plugin that saves Triton's interpreter most of its time, and changes nothing that it computes.

The interpreter swaps every name of `triton.language` for its own when a kernel starts, and again at each call
of a helper. Once a launch is enough.
"""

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
