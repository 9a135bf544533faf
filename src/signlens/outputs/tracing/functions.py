"""The NumPy functions that can be traced. Each takes the subset of NumPy's arguments that signlens uses."""

# ruff: noqa: ANN401 - NumPy's dispatch protocols pass arbitrary arguments

import functools
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple
from numpy.typing import DTypeLike

from signlens.outputs.tracing.array import IMPLEMENTATIONS, Operand, TracedArray, get_example

Axes = int | tuple[int, ...] | None
Function = TypeVar("Function", bound=Callable[..., Any])

_UFUNC_OPERATORS = {
    np.absolute: "Abs",
    np.add: "Add",
    np.arcsinh: "Asinh",
    np.bitwise_and: "And",
    np.bitwise_or: "Or",
    np.divide: "Div",
    np.equal: "Equal",
    np.exp: "Exp",
    np.greater: "Greater",
    np.greater_equal: "GreaterOrEqual",
    np.invert: "Not",
    np.isnan: "IsNaN",
    np.less: "Less",
    np.less_equal: "LessOrEqual",
    np.log: "Log",
    np.logical_and: "And",
    np.logical_not: "Not",
    np.logical_or: "Or",
    np.matmul: "MatMul",
    np.maximum: "Max",
    np.minimum: "Min",
    np.multiply: "Mul",
    np.negative: "Neg",
    np.power: "Pow",
    np.rint: "Round",
    np.sin: "Sin",
    np.sqrt: "Sqrt",
    np.subtract: "Sub",
    np.tanh: "Tanh",
}
_BOOLEAN_OPERATORS = {"Add": "Or", "Mul": "And"}
# NaN marks a missing hand, and ONNX does not say whether these propagate it.
_CLAMPING_OPERATORS = {"Exp", "Max", "Min", "Tanh"}
_REDUCTION_OPERATORS: dict[Callable[..., Any], str] = {
    np.max: "ReduceMax",
    np.mean: "ReduceMean",
    np.min: "ReduceMin",
    np.linalg.norm: "ReduceL2",
}


def _implement(key: object) -> Callable[[Function], Function]:
    def register_function(function: Function) -> Function:
        IMPLEMENTATIONS[key] = function
        return function

    return register_function


def _find_traced(operands: Sequence[Operand]) -> TracedArray:
    return next(operand for operand in operands if isinstance(operand, TracedArray))


def _promote_operands(operands: Sequence[Operand], *other_dtypes: DTypeLike) -> list[TracedArray]:
    """ONNX does not convert between types implicitly."""
    dtype = np.result_type(*map(get_example, operands), *other_dtypes)
    return [_find_traced(operands).convert(operand, dtype) for operand in operands]


def _apply_ufunc(ufunc: np.ufunc, *operands: Operand) -> TracedArray:
    example = ufunc(*map(get_example, operands))
    arrays = _promote_operands(operands, example.dtype)
    operator = _UFUNC_OPERATORS[ufunc]
    if arrays[0].example.dtype == bool:
        operator = _BOOLEAN_OPERATORS.get(operator, operator)
    result = arrays[0].apply(operator, arrays, example)
    for array in arrays:
        if operator in _CLAMPING_OPERATORS and np.isnan(array.example).any():
            result = select_elements(_apply_ufunc(np.isnan, array), array, result)
    return result


def _reduce_axes(
    function: Callable[..., Any], array: TracedArray, axis: Axes = None, keepdims: bool = False
) -> TracedArray:
    example = function(array.example, axis=axis, keepdims=keepdims)
    array = array.astype(example.dtype)
    axes = _list_axes(array, axis)
    return array.apply(_REDUCTION_OPERATORS[function], [array], example, axes=axes, keepdims=int(keepdims))


def _list_axes(array: TracedArray, axis: Axes) -> list[int]:
    return [*(range(array.ndim) if axis is None else normalize_axis_tuple(axis, array.ndim))]


@_implement(np.sum)
def compute_sum(array: TracedArray, axis: Axes = None, keepdims: bool = False) -> TracedArray:
    example = array.example.sum(axis=axis, keepdims=keepdims)
    inputs: list[Operand] = [array.astype(example.dtype), _list_axes(array, axis)]
    return array.apply("ReduceSum", inputs, example, keepdims=int(keepdims))


@_implement(np.cumsum)
def compute_cumulative_sum(array: TracedArray, axis: int = 0) -> TracedArray:
    example = array.example.cumsum(axis)
    return array.apply("CumSum", [array.astype(example.dtype), axis], example)


@_implement(np.argmax)
def find_maximum(array: TracedArray, axis: int = 0) -> TracedArray:
    return array.apply("ArgMax", [array.astype(float)], array.example.argmax(axis), axis=axis, keepdims=0)


@_implement((np.logaddexp, "reduce"))
def compute_log_sum_exp(array: TracedArray, axis: int = 0) -> TracedArray:
    example = np.logaddexp.reduce(array.example, axis)
    return array.apply("ReduceLogSumExp", [array], example, axes=[axis], keepdims=0)


@_implement((np.maximum, "reduceat"))
def compute_range_maxima(array: TracedArray, indices: np.ndarray, axis: int) -> TracedArray:
    stops = np.append(indices[1:], array.shape[axis])[:, np.newaxis]
    table = np.minimum(indices[:, np.newaxis] + np.arange((stops[:, 0] - indices).max()), stops - 1)
    return _reduce_axes(np.max, array.take(table, axis), axis + 1)


@_implement((np.maximum, "accumulate"))
def compute_running_maxima(array: TracedArray, axis: int = 0) -> TracedArray:
    positions = np.arange(array.shape[axis])
    return _reduce_axes(np.max, array.take(np.minimum.outer(positions, positions), axis), axis + 1)


@_implement(np.partition)
def sort_elements(array: TracedArray, kth: int) -> TracedArray:
    """A sorted array is partitioned at every `kth`."""
    return array.apply("TopK", [array, [array.shape[-1]]], np.sort(array.example), largest=0)


@_implement(np.where)
def select_elements(condition: Operand, first: Operand, second: Operand) -> TracedArray:
    traced = _find_traced([condition, first, second])
    example = np.where(*map(get_example, (condition, first, second)))
    choices = [traced.convert(choice, example.dtype) for choice in (first, second)]
    return traced.apply("Where", [traced.convert(condition, bool), *choices], example)


@_implement(np.concatenate)
def concatenate_arrays(arrays: Sequence[Operand], axis: int = 0, dtype: DTypeLike = bool) -> TracedArray:
    parts = _promote_operands(arrays, dtype)
    return parts[0].apply("Concat", parts, np.concatenate([part.example for part in parts], axis), axis=axis)


def _concatenate_reshaped(
    arrays: Sequence[Operand], reshape: Callable[[np.ndarray], np.ndarray], axis: int
) -> TracedArray:
    """Give each of `arrays` the shape that `reshape` gives its example."""
    parts = _promote_operands(arrays)
    return concatenate_arrays([part.reshape(reshape(part.example).shape) for part in parts], axis)


@_implement(np.stack)
def stack_arrays(arrays: Sequence[Operand], axis: int = 0) -> TracedArray:
    return _concatenate_reshaped(arrays, functools.partial(np.expand_dims, axis=axis), axis)


@_implement(np.split)
def split_array(array: TracedArray, sections: int | Sequence[int], axis: int = 0) -> list[TracedArray]:
    return [array.take(indices, axis) for indices in np.split(np.arange(array.shape[axis]), sections)]


@_implement(np.repeat)
def repeat_elements(array: TracedArray, repeats: int, axis: int) -> TracedArray:
    return array.take(np.arange(array.shape[axis]).repeat(repeats), axis)


@_implement(np.swapaxes)
def swap_axes(array: TracedArray, first: int, second: int) -> TracedArray:
    order = [*range(array.ndim)]
    order[first], order[second] = order[second], order[first]
    return array.apply("Transpose", [array], array.example.transpose(order), perm=order)


@_implement(np.full_like)
def create_full(array: TracedArray, fill_value: float, *arguments: Any, **options: Any) -> TracedArray:
    example = np.full_like(array.example, fill_value, *arguments, **options)
    return array.apply("Expand", [array.convert(fill_value, example.dtype), example.shape], example)


@_implement(np.pad)
def pad_vector(vector: TracedArray, width: int, constant_values: float = 0) -> TracedArray:
    padding = np.full(width, constant_values, vector.example.dtype)
    return concatenate_arrays([padding, vector, padding])


# The rest are written with NumPy's functions, each of which is traced in turn.


@_implement(np.clip)
def clip_values(array: Any, minimum: float | None, maximum: float | None = None) -> Any:
    array = array if minimum is None else np.maximum(array, minimum)
    return array if maximum is None else np.minimum(array, maximum)


@_implement(np.var)
def compute_variance(array: Any, axis: Axes = None) -> Any:
    deviations = array - array.mean(axis=axis, keepdims=True)
    return (deviations * deviations).mean(axis=axis)


@_implement(np.diff)
def compute_differences(array: Any, axis: int, prepend: float) -> Any:
    padded = concatenate_arrays([np.full_like(array.take([0], axis), prepend), array], axis)
    return array - padded.take(np.arange(array.shape[axis]), axis)


@_implement(np.einsum)
def compute_dot_products(subscripts: str, first: Any, second: Any) -> Any:
    return (first * second).sum(axis=-1) if subscripts == "...i,...i" else NotImplemented


@_implement(np.cross)
def compute_cross_products(first: Any, second: Any) -> Any:
    return (first * second[..., [1, 2, 0]] - first[..., [1, 2, 0]] * second)[..., [1, 2, 0]]


@_implement(np.interp)
def interpolate_linearly(array: Any, x_range: tuple[float, float], y_range: tuple[float, float]) -> Any:
    (x1, x2), (y1, y2) = x_range, y_range
    return y1 + (y2 - y1) * ((array - x1) / (x2 - x1)).clip(0, 1)


IMPLEMENTATIONS.update({ufunc: functools.partial(_apply_ufunc, ufunc) for ufunc in _UFUNC_OPERATORS})
IMPLEMENTATIONS.update(
    {function: functools.partial(_reduce_axes, function) for function in _REDUCTION_OPERATORS}
)
IMPLEMENTATIONS.update(
    {
        np.all: lambda array, **options: array.astype(float).min(**options) > 0,
        np.any: lambda array, **options: array.astype(float).max(**options) > 0,
        np.append: lambda array, values: _concatenate_reshaped([array, values], np.ravel, 0),
        np.column_stack: lambda arrays: _concatenate_reshaped(
            arrays, lambda part: np.column_stack([part]), 1
        ),
        np.dstack: lambda arrays: _concatenate_reshaped(arrays, np.atleast_3d, 2),
        np.expm1: lambda array: np.exp(array) - 1,
        np.hstack: lambda arrays: concatenate_arrays(arrays, min(1, arrays[0].ndim - 1)),
        np.nan_to_num: lambda array: np.where(np.isnan(array), 0, array),
        np.not_equal: lambda first, second: ~np.equal(first, second),
        np.round: np.rint,
    }
)
