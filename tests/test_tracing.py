"""Each traced NumPy operation gives NumPy's result in ONNX Runtime, on values other than the example."""

import numpy as np
import pytest

from signlens.outputs.tracing import trace_function
from tests.exported_graphs import onnxruntime


def assign_elements(x):
    x = x.copy()
    x[:, -1] -= x[:, 0]
    x[[2, 0], :2, 1] = 7
    x[x[..., 0] > 0.5] = np.nan
    x[[]] = 0
    return x


FUNCTIONS = {
    "slices": lambda x: x[::-1, 1:3, np.newaxis, -1],
    "index table": lambda x: x[..., np.array([[0, 2], [1, 1]]), :],
    "paired indices": lambda x: x[[0, 2], :, [1, 0]],
    "mask": lambda x: x[:, np.array([True, False, True, True])],
    "traced indices": lambda x: x[np.arange(3), x[..., 0].argmax(axis=1)],
    "assignment": assign_elements,
    "reshape": lambda x: x.reshape(12, 3).reshape(6, -1).T.swapaxes(0, 1).repeat(2, axis=0),
    "joins": lambda x: np.column_stack(
        [np.ones(3), np.dstack([x, x[..., 0] > 0]).ravel()[:3], np.stack([*x])[:, 0]]
    ),
    "reductions": lambda x: np.append(x.var(axis=(0, 1)) + x.max() - x.min(axis=0).mean(), (x > 0).sum()),
    "logic": lambda x: ((x > 0) * ~(x > 1) + (x != x[0])).any(axis=0) | (x < 2).all(axis=0),
    "running": lambda x: np.maximum.accumulate((x > 0).cumsum(axis=1) * -x),
    "ranges": lambda x: np.maximum.reduceat(x, np.array([0, 3]), axis=1),
    "largest": lambda x: np.partition(x, -1)[..., -1:] + np.logaddexp.reduce(x, axis=1)[:, np.newaxis],
    "geometry": lambda x: np.cross(x, x[::-1]) @ x[0].T / np.linalg.norm(x, axis=-1, keepdims=True),
    "elementwise": lambda x: (
        np.interp(x, (0, 1), (3, 1)) + np.expm1(x).round() + np.arcsinh(x) ** 2 + np.sin(x)
    ),
    "missing": lambda x: np.nan_to_num(np.tanh(np.diff(x, axis=0, prepend=np.nan).clip(-1, 1)) + 2),
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_traced_function_equals_numpy(name):
    example, x = np.random.default_rng(0).normal(size=(2, 3, 4, 3)).astype(np.float32)
    graph, _ = trace_function(lambda x: {"y": FUNCTIONS[name](x)}, {"x": example})
    (actual,) = onnxruntime.InferenceSession(graph).run(None, {"x": x})
    np.testing.assert_allclose(actual.astype(float), FUNCTIONS[name](x).astype(float), atol=1e-5, strict=True)


@pytest.mark.parametrize(
    "function", [lambda x: x if x.sum() > 0 else -x, np.array, np.unique, lambda x: x[x > 0]]
)
def test_code_that_depends_on_values_is_refused(function):
    with pytest.raises(TypeError):
        trace_function(lambda x: {"y": function(x)}, {"x": np.ones(3, np.float32)})
