"""One dense array with labels for each axis, and its gradients."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any, Self

from .. import _errors, _native
from .._foreign import is_instance
from .._objects import Wrap
from . import _arrays
from ._labels import Labels, native_of
from ._stored import Stored

EXACT = (0.0, 0.0, False)


class TensorBlock(Stored):
    """An array of shape `[samples, components..., properties]` with `Labels` for each axis, and its gradients.

    `values` is a NumPy array or a torch tensor, which is not copied and may be changed in place later. Each component
    has one column, with a name of its own, and at least one row.

    >>> atoms, xyz, n = tc.Labels.range("atom", 2), tc.Labels.range("xyz", 3), tc.Labels.range("n", 4)
    >>> block = tc.TensorBlock(np.ones((2, 3, 4)), atoms, [xyz], n)
    >>> block.shape, block.dtype, block.device, block.values.ndim
    ((2, 3, 4), dtype('float64'), 'cpu', 3)
    >>> (block.samples, block.components, block.properties) == (atoms, [xyz], n)
    True
    >>> block.add_gradient("strain", tc.TensorBlock(np.ones((1, 3, 4)), tc.Labels("sample", [[1]]), [xyz], n))
    >>> block.has_gradient("strain"), block.gradients_list()
    (True, ['strain'])
    >>> block.gradient("strain") == dict(block.gradients())["strain"]
    True
    >>> block.copy().to(np.float32).dtype, block.to_metatensor().values.shape
    (dtype('float32'), (2, 3, 4))
    >>> block.save("block.mts")
    >>> tc.TensorBlock.load("block.mts") == tc.TensorBlock.load_buffer(block.save_buffer()) == block
    True
    """

    # The native block has the labels. Once Python has seen the values or the gradients, its objects count instead.
    __slots__ = ("_gradients", "_is_part", "_native", "_values", "_wrap")
    _native: _native.Block
    _values: Any
    _gradients: dict[str, TensorBlock] | None
    _wrap: Wrap | None
    _is_part: bool

    def __init__(self, values: Any, samples: Labels, components: Sequence[Labels], properties: Labels) -> None:
        inner = [native_of(component) for component in components]
        self._native = _native.Block(_arrays.stand_in(values), native_of(samples), inner, native_of(properties))
        self._gradients, self._is_part = {}, False
        self._hold(values)

    @classmethod
    def _of(cls, native: Any, wrap: Wrap | None, is_part: bool = False) -> Self:
        block = object.__new__(cls)
        block._native, block._wrap, block._is_part = native, wrap, is_part
        block._values = block._gradients = None
        return block

    def _result(self, native: Any) -> TensorBlock:
        """The block that an operation has made of this one."""
        return TensorBlock._of(native, self._wrap)

    def _hold(self, values: Any) -> None:
        self._values, self._wrap = values, _arrays.wrap_for(values)

    def _as_part(self) -> TensorBlock:
        """A twin for a map or a parent to own, so that a later `add_gradient` cannot break their rules."""
        part = TensorBlock._of(self._native, self._wrap, is_part=True)
        part._values, part._gradients = self.values, dict(self._all_gradients())
        return part

    def _current(self) -> Any:
        if self._values is None and self._gradients is None:
            return self._native
        values = None if self._values is None else _arrays.as_numpy(self._values)
        return self._native.rebuilt(values, [(name, gradient._current()) for name, gradient in self.gradients()])

    def _check_no_autograd(self) -> None:
        if self._wrap is not None:
            for block in self._every_block():
                _arrays.check_no_autograd(block._values)

    def _all_gradients(self) -> dict[str, TensorBlock]:
        if self._gradients is None:
            self._gradients = {name: self._of(part, self._wrap, True) for name, part in self._native.gradients()}
        return self._gradients

    def _every_block(self) -> Iterator[TensorBlock]:
        yield self
        for _, gradient in self.gradients():
            yield from gradient._every_block()

    @property
    def values(self) -> Any:
        """The array."""
        if self._values is None:
            array = self._native.values()
            self._values = array if self._wrap is None else self._wrap(array)
        return self._values

    @property
    def samples(self) -> Labels:
        """The labels of the first axis."""
        return Labels._of(self._native.labels()[0])

    @property
    def components(self) -> list[Labels]:
        """The labels of each axis between the first and the last."""
        return [Labels._of(component) for component in self._native.labels()[1:-1]]

    @property
    def properties(self) -> Labels:
        """The labels of the last axis."""
        return Labels._of(self._native.labels()[-1])

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of the values."""
        return tuple(map(len, self._native.labels()))

    @property
    def dtype(self) -> Any:
        """The dtype of the values, in their framework."""
        return self.values.dtype

    @property
    def device(self) -> Any:
        """The device of the values."""
        return self.values.device

    def add_gradient(self, parameter: str, gradient: TensorBlock) -> None:
        """Adds the gradient with respect to `parameter`.

        It has this block's dtype and properties. Its first sample column is `sample`, the number of a row of this
        block. Its components are its own, then this block's.
        """
        if self._is_part:
            raise _errors.ValueError("this block is part of a map or of another block; add the gradient to a copy()")
        part = expect_block(gradient)._as_part()
        _arrays.check_same_place(self._wrap, part._wrap)
        gradients = [*self.gradients(), (parameter, part)]
        self._native = self._native.rebuilt(None, [(name, block._native) for name, block in gradients])
        self._gradients = dict(gradients)

    def gradient(self, parameter: str) -> TensorBlock:
        """The gradient with respect to `parameter`."""
        if not self.has_gradient(parameter):
            raise _errors.ValueError(f"there is no gradient {parameter!r} among {self.gradients_list()}")
        return self._all_gradients()[parameter]

    def has_gradient(self, parameter: str) -> bool:
        """Whether there is a gradient with respect to `parameter`."""
        return parameter in self._all_gradients()

    def gradients_list(self) -> list[str]:
        """The parameters of the gradients."""
        return list(self._all_gradients())

    def gradients(self) -> Iterator[tuple[str, TensorBlock]]:
        """Each parameter with its gradient."""
        return iter(self._all_gradients().items())

    def _map_values(self, change: Callable[[Any], Any]) -> TensorBlock:
        gradients = [(name, gradient._map_values(change)) for name, gradient in self.gradients()]
        return _with_gradients(change(self.values), self.samples, self.components, self.properties, gradients)

    def copy(self, deep: bool = True) -> TensorBlock:
        """A block of its own, with copies of the arrays unless `deep` is false."""
        return self._map_values(_arrays.copied if deep else lambda values: values)

    def to(self, dtype: Any = None, device: Any = None, *, arrays: str | None = None) -> TensorBlock:
        """The block with another dtype, on another device, or with `arrays` of "numpy" or "torch"."""
        return self._map_values(lambda values: _arrays.converted(values, dtype, device, arrays))

    @classmethod
    def _from_metatensor(cls, block: Any) -> TensorBlock:
        """A block with the labels of metatensor's, and the same arrays."""
        samples, properties = Labels._from_metatensor(block.samples), Labels._from_metatensor(block.properties)
        components = [Labels._from_metatensor(component) for component in block.components]
        gradients = [(name, cls._from_metatensor(block.gradient(name))) for name in sorted(block.gradients_list())]
        return _with_gradients(block.values, samples, components, properties, gradients)

    def to_metatensor(self) -> Any:
        """metatensor's TensorBlock with these labels, and the same arrays. That package must be installed."""
        import metatensor

        samples, *components, properties = (Labels._of(labels).to_metatensor() for labels in self._native.labels())
        block = metatensor.TensorBlock(self.values, samples, components, properties)
        for name, gradient in self.gradients():
            block.add_gradient(name, gradient.to_metatensor())
        return block

    def __len__(self) -> int:
        return self.shape[0]

    def __eq__(self, other: object) -> bool:
        return isinstance(other, TensorBlock) and self._current().first_difference(other._current(), EXACT) is None

    def __copy__(self) -> TensorBlock:
        return self.copy(deep=False)

    def __reduce__(self) -> tuple[Any, ...]:
        return _with_gradients, (self.values, self.samples, self.components, self.properties, list(self.gradients()))

    def __repr__(self) -> str:
        lines = [
            f"TensorBlock of shape {self.shape}",
            f"samples: {self.samples.names}",
            f"components: {[component.names[0] for component in self.components]}",
            f"properties: {self.properties.names}",
            f"gradients: {self.gradients_list()}",
        ]
        return "\n    ".join(lines)


def _with_gradients(
    values: Any, samples: Labels, components: list[Labels], properties: Labels, gradients: list[tuple[str, TensorBlock]]
) -> TensorBlock:
    block = TensorBlock(values, samples, components, properties)
    for name, gradient in gradients:
        block.add_gradient(name, gradient)
    return block


def expect_block(block: object) -> TensorBlock:
    if is_instance(block, "metatensor", "TensorBlock"):
        return TensorBlock._from_metatensor(block)
    if not isinstance(block, TensorBlock):
        kind = type(block)
        raise _errors.TypeError(f"a TensorBlock is needed, not {kind.__module__}.{kind.__qualname__}")
    return block
