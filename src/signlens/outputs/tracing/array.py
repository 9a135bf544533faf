"""An array that records each NumPy operation on it in a `GraphBuilder`."""

# ruff: noqa: ANN401 - NumPy's dispatch protocols pass arbitrary arguments

import functools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NoReturn, TypeAlias

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin
from numpy.typing import ArrayLike, DTypeLike
from onnx import helper

from signlens.outputs.tracing.graph import GraphBuilder, get_graph_dtype

Operand: TypeAlias = "TracedArray | ArrayLike"
IMPLEMENTATIONS: dict[object, Callable[..., Any]] = {}
"""By NumPy function, ufunc, or (ufunc, method name)."""
_METHOD_NAMES = {
    *(
        "all",
        "any",
        "argmax",
        "clip",
        "cumsum",
        "max",
        "mean",
        "min",
        "repeat",
        "round",
        "sum",
        "swapaxes",
        "var",
    )
}


class TracedArray(NDArrayOperatorsMixin):
    """A value of the graph, with an example that NumPy computes alongside and that gives its shape and dtype.

    Indexing copies: unlike in NumPy, writing to a slice does not change the array that it was taken from.
    """

    def __init__(self, builder: GraphBuilder, name: str, example: ArrayLike) -> None:
        self.builder = builder
        self.name = name
        example = np.asarray(example)
        self.example: np.ndarray = example.astype(get_graph_dtype(example.dtype), copy=False)
        self._unreshaped_name = name  # so that consecutive reshapes become one

    @property
    def shape(self) -> tuple[int, ...]:
        return self.example.shape

    @property
    def ndim(self) -> int:
        return self.example.ndim

    @property
    def T(self) -> "TracedArray":
        return self.apply("Transpose", [self], self.example.T)

    def __len__(self) -> int:
        return len(self.example)

    def __iter__(self) -> Iterator["TracedArray"]:
        return (self[index] for index in range(len(self)))

    def __bool__(self) -> NoReturn:
        raise TypeError("cannot trace a branch on a traced value")

    def __array__(self, *arguments: object, **options: object) -> NoReturn:
        raise TypeError("cannot convert a traced value to an ndarray; use np.stack or np.full_like")

    def __getattr__(self, name: str) -> Callable[..., Any]:
        if name not in _METHOD_NAMES:
            raise AttributeError(f"cannot trace the attribute {name}")
        return functools.partial(getattr(np, name), self)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: object, **options: Any) -> Any:
        (target,) = options.pop("out", [None])
        implementation = IMPLEMENTATIONS.get(ufunc if method == "__call__" else (ufunc, method))
        if implementation is None:
            return NotImplemented
        result = implementation(*inputs, **options)
        # For `constant += traced`, Python rebinds the name to the result.
        return target._assign(result) if isinstance(target, TracedArray) else result

    def __array_function__(self, function: object, types: object, arguments: Any, options: Any) -> Any:
        implementation = IMPLEMENTATIONS.get(function)
        return implementation(*arguments, **options) if implementation else NotImplemented

    def __getitem__(self, key: Any) -> "TracedArray":
        items = key if isinstance(key, tuple) else (key,)
        if any(isinstance(item, TracedArray) for item in items):
            return self._gather_traced(items)
        positions = self._number_elements()
        expected = np.asarray(positions[key])
        # A gather for each axis needs far fewer indices than a gather of elements.
        axis_indices = _list_axis_indices(items, self.shape)
        if not np.array_equal(positions[np.ix_(*axis_indices)].ravel(), expected.ravel()):
            return self.ravel().take(expected, 0)
        result = self
        for axis, indices in sorted(
            enumerate(axis_indices), key=lambda pair: len(pair[1]) / self.shape[pair[0]]
        ):
            if not np.array_equal(indices, np.arange(self.shape[axis])):
                result = result.take(indices, axis)
        return result.reshape(expected.shape)

    def __setitem__(self, key: Any, value: Operand) -> None:
        if isinstance(key, TracedArray):  # a mask over the leading axes
            mask = key.reshape(key.shape + (1,) * (self.ndim - key.ndim))
            self._assign(IMPLEMENTATIONS[np.where](mask, value, self))
            return
        values = self.convert(value, self.example.dtype)
        positions = self._number_elements()
        positions[key] = self.example.size + values._number_elements()
        if (positions >= self.example.size).any():
            self._assign(IMPLEMENTATIONS[np.concatenate]([self.ravel(), values.ravel()]).take(positions, 0))

    def apply(
        self, operator: str, inputs: Sequence[Operand], example: ArrayLike, **attributes: object
    ) -> "TracedArray":
        """Add a node to this array's graph. `example` is its result for the inputs' examples."""
        names = [self.convert(operand).name for operand in inputs]
        return TracedArray(self.builder, self.builder.add_node(operator, names, **attributes), example)

    def convert(self, operand: Operand, dtype: DTypeLike | None = None) -> "TracedArray":
        """Return `operand` as a value of this array's graph."""
        if isinstance(operand, TracedArray):
            return operand if dtype is None else operand.astype(dtype)
        array = np.asarray(operand)
        example = array.astype(get_graph_dtype(np.dtype(dtype or array.dtype)))
        if array.dtype == np.float16:  # stays half as large in the file
            name = self.builder.add_node(
                "Cast", [self.builder.add_constant(array)], to=_get_onnx_type(example)
            )
            return TracedArray(self.builder, name, example)
        return TracedArray(self.builder, self.builder.add_constant(example), example)

    def astype(self, dtype: DTypeLike, copy: bool = True) -> "TracedArray":
        example = self.example.astype(get_graph_dtype(np.dtype(dtype)), copy=False)
        if example.dtype == self.example.dtype:
            return self.copy()
        return self.apply("Cast", [self], example, to=_get_onnx_type(example))

    def copy(self) -> "TracedArray":
        return TracedArray(self.builder, self.name, self.example)._assign(self)

    def reshape(self, *shape: Any) -> "TracedArray":
        example = self.example.reshape(*shape)
        if example.shape == self.shape:
            return self.copy()
        source = TracedArray(self.builder, self._unreshaped_name, self.example)
        result = self.apply("Reshape", [source, np.array(example.shape, int)], example)
        result._unreshaped_name = source.name
        return result

    def ravel(self) -> "TracedArray":
        return self.reshape(-1)

    def take(self, indices: Operand, axis: int) -> "TracedArray":
        if isinstance(indices, TracedArray):
            return self.apply("Gather", [self, indices], self.example.take(indices.example, axis), axis=axis)
        positions = np.asarray(indices, np.int32)
        example = self.example.take(positions, axis)
        if positions.ndim == 1 and len(positions) and (np.diff(positions) == 1).all():
            return self.apply("Slice", [self, positions[:1], positions[-1:] + 1, [axis]], example)
        name = self.builder.add_node("Gather", [self.name, self.builder.add_constant(positions)], axis=axis)
        return TracedArray(self.builder, name, example)

    def _assign(self, other: "TracedArray") -> "TracedArray":
        self.name, self.example, self._unreshaped_name = other.name, other.example, other._unreshaped_name
        return self

    def _number_elements(self) -> np.ndarray:
        return np.arange(self.example.size).reshape(self.shape)

    def _gather_traced(self, items: Sequence[Any]) -> "TracedArray":
        """Index the leading axes by non-negative integer arrays, of which some are traced."""
        if any(
            item is None or isinstance(item, slice) or get_example(item).dtype.kind != "i" for item in items
        ):
            raise TypeError("cannot trace an index that is not an integer array for each leading axis")
        positions = items[0]
        for item, size in zip(items[1:], self.shape[1:], strict=False):
            positions = positions * size + item
        return self.reshape(math.prod(self.shape[: len(items)]), *self.shape[len(items) :]).take(positions, 0)


def get_example(operand: Operand) -> np.ndarray:
    return operand.example if isinstance(operand, TracedArray) else np.asarray(operand)


def _get_onnx_type(example: np.ndarray) -> int:
    return int(helper.np_dtype_to_tensor_dtype(example.dtype))


def _list_axis_indices(items: Sequence[Any], shape: tuple[int, ...]) -> list[np.ndarray]:
    """Return the indices that the `items` of a key select on each axis."""
    items = [item for item in items if item is not None]
    start = next((index for index, item in enumerate(items) if item is Ellipsis), len(items))
    before, after = items[:start], items[start + 1 :]
    items = [*before, *[slice(None)] * (len(shape) - len(before) - len(after)), *after]
    return [np.arange(size)[item].ravel() for item, size in zip(items, shape, strict=True)]
