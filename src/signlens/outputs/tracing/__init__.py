"""Converts NumPy code to ONNX by running it on `TracedArray`s, so that export restates no model's logic.

Shapes are static, and the code must not branch on a traced value. Unsupported code raises `TypeError`.
"""

from signlens.outputs.tracing import functions as functions  # registers them with `TracedArray`
from signlens.outputs.tracing.sessions import TracingRuntime, trace_function

__all__ = ["TracingRuntime", "trace_function"]
