"""How calls become one batch, and its outputs theirs again."""

import bisect
import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from offrun import Error, InvalidArgument
from offrun._array_ops import move_runs
from offrun._dtypes import Array, DType, Shape, Types
from offrun._signature import ANY_SIZE, TensorSpec

from ..engine.executables import MAX_SHAPES
from .config import Options
from .program import Program


class Extent(NamedTuple):
    """The room that a call takes. Calls of one `group` may share a batch."""

    rows: int
    shapes: tuple[Shape, ...]  # Of each input, without its first axis.
    group: tuple[Shape, ...]
    sizes: Mapping[int | str, int]  # Of each dimension that has buckets.

    def times(self, calls: int) -> Extent:
        return Extent(self.rows * calls, *self[1:])


class Batching:
    """Sizes round up to their buckets only where a new shape would cost a compile."""

    def __init__(self, program: Program, options: Options) -> None:
        self._inputs, self._outputs = program.inputs.specs, program.outputs.specs
        self._rounds_up = program.needs_shapes
        self.buckets = {name: sorted(set(sizes)) for name, sizes in options.buckets.items()}
        self.row_buckets = self._choose_row_buckets(options.max_batch_size)
        self.max_rows = self.row_buckets[-1] if self.row_buckets else options.max_batch_size
        if options.insists_on_rows and self.max_rows != options.max_batch_size:
            raise InvalidArgument(
                f"max_batch_size is {options.max_batch_size}, but the first axis of {self._inputs[0]} has a fixed size "
                f"or last bucket of {self.max_rows}; make them the same, or leave max_batch_size out"
            )
        self.pads_to_longest = bool(self.buckets) and not self._rounds_up
        self.dtypes: list[DType] = [spec.dtype for spec in self._inputs if spec.dtype is not None]

        axes = {size for spec in self._inputs for size in spec.shape[1:] if isinstance(size, str)} - {ANY_SIZE}
        if unknown := sorted(self.buckets.keys() - axes):
            raise InvalidArgument(f"buckets names the dimension {unknown[0]!r}, but the inputs are {program.inputs}")
        if unknown := sorted(options.pad.keys() - program.inputs.names):
            raise InvalidArgument(f"pad names the input {unknown[0]!r}, but the inputs are {program.inputs}")
        # For each output, the dimension that each axis after the first is trimmed to, if any.
        self._trimmed: list[list[int | str]] = [
            [axis if axis in self.buckets else "" for axis in spec.shape[1:]] for spec in self._outputs
        ]
        self.has_misnamed_axes = False
        self.pads = [_pad_value(spec, options.pad.get(spec.name, 0)) for spec in self._inputs]
        shapes = len(self.row_buckets) * math.prod(map(len, self.buckets.values()))
        if self._rounds_up and shapes > MAX_SHAPES:
            raise InvalidArgument(f"the buckets make {shapes} shapes to compile, but the most is {MAX_SHAPES}")

    def _choose_row_buckets(self, most: int) -> list[int]:
        """None at all means that any number of rows will do."""
        if not self._inputs:
            raise InvalidArgument("batching needs a program that has inputs")
        first = next(iter(self._inputs[0].shape), None)
        for spec in (*self._inputs, *self._outputs):
            if spec.dtype is None or not spec.shape:
                raise InvalidArgument(f"batching needs a first axis on every input and output, but there is {spec}")
            rows = spec.shape[0]
            if (int in (type(first), type(rows)) and rows != first) or rows == 1:
                raise InvalidArgument(
                    f"batching needs every first axis to be a size that each call chooses, or all to be one "
                    f"fixed size above 1, but there is {spec}"
                )
            if isinstance(rows, str) and rows != ANY_SIZE and rows in spec.shape[1:]:
                raise InvalidArgument(f"batching needs rows that stand alone, but {spec} has the batch on two axes")
        if isinstance(first, int):
            return [first]
        if first in self.buckets:
            return self.buckets.pop(first)
        return [*(1 << power for power in range((most - 1).bit_length())), most] if self._rounds_up else []

    def extent(self, shapes: Sequence[Shape]) -> Extent:
        group = tuple(
            tuple(map(self._bucket_for, itertools.repeat(spec), spec.shape[1:], shape[1:]))
            for spec, shape in zip(self._inputs, shapes, strict=True)
        )
        return Extent(shapes[0][0], tuple(shape[1:] for shape in shapes), group, self._sizes(shapes))

    def _sizes(self, shapes: Sequence[Shape]) -> dict[int | str, int]:
        return {
            axis: size
            for spec, shape in zip(self._inputs, shapes, strict=True)
            for axis, size in zip(spec.shape[1:], shape[1:], strict=True)
            if axis in self.buckets
        }

    def note_trial(self, shapes: Sequence[Shape], outputs: Sequence[Array]) -> None:
        """Never trim an axis that did not follow its name here, though in some batch the two may happen to agree."""
        sizes = self._sizes(shapes)
        for position, output in enumerate(outputs):
            axes = self._axes_to_trim(position, output, sizes)
            self.has_misnamed_axes |= axes != self._trimmed[position]
            self._trimmed[position] = axes

    def _axes_to_trim(self, position: int, output: Array, padded: Mapping[int | str, int]) -> list[int | str]:
        """ONNX does not hold a model to its names, and exporters often give the logits those of the inputs."""
        pairs = zip(self._trimmed[position], output.shape[1:], strict=False)
        return [axis if padded.get(axis) == size else "" for axis, size in pairs]

    def _bucket_for(self, spec: TensorSpec, axis: int | str, size: int) -> int:
        if axis not in self.buckets:
            return size
        buckets = self.buckets[str(axis)]
        if size > buckets[-1]:
            raise InvalidArgument(f"{axis!r} is {size} in input {spec.name!r}, but its last bucket is {buckets[-1]}")
        return buckets[bisect.bisect_left(buckets, size)]

    def rows_for(self, rows: int) -> int:
        return self.row_buckets[bisect.bisect_left(self.row_buckets, rows)] if self.row_buckets else rows

    def rows_without_waste(self, waiting: int) -> int:
        """The most to take of so many rows, when running spare ones would cost more than another run."""
        below = bisect.bisect_right(self.row_buckets, waiting)
        if waiting >= self.max_rows or not below or 4 * waiting > 3 * self.rows_for(waiting):
            return self.max_rows
        return self.row_buckets[below - 1]

    def types(self, extents: Sequence[Extent]) -> Types:
        rows = self.rows_for(sum([extent.rows for extent in extents]))
        shapes = extents[0].group
        if self.pads_to_longest:
            by_input = zip(*{extent.shapes for extent in extents}, strict=True)
            shapes = tuple(tuple(map(max, zip(*each, strict=True))) for each in by_input)
        return tuple([(dtype, (rows, *shape)) for dtype, shape in zip(self.dtypes, shapes, strict=True)])

    def merge(self, members: Sequence[Sequence[Array]], targets: Sequence[Array]) -> None:
        """Fill `targets`, which have the `types` of these members."""
        for index, target in enumerate(targets):
            if self.buckets:
                target[...] = self.pads[index]
            at = 0
            for arrays in members:
                _move_rows(target, arrays[index], at)
                at += len(arrays[index])
            # A real row, since a made-up one might make the program fail.
            target[at:] = target[0] if at else self.pads[index]

    def split(
        self, extents: Sequence[Extent], positions: Sequence[int], outputs: Sequence[Array], shapes: Sequence[Shape]
    ) -> Iterator[list[Array]]:
        """Each call's part of `outputs`, which are the program's at `positions` for a batch of these `shapes`."""
        rows, padded = shapes[0][0], self._sizes(shapes) if self.buckets else {}
        parts = []
        for position, output in zip(positions, outputs, strict=True):
            if output.shape[:1] != (rows,):
                name = self._outputs[position].name
                raise Error(f"output {name!r} has the shape {list(output.shape)} for a batch of {rows} rows")
            axes = self._axes_to_trim(position, output, padded) if padded else []
            parts.append((output, axes if any(axes) else []))
        at = 0
        for extent in extents:
            mine = slice(at, at := at + extent.rows)
            yield [output[mine, *map(slice, map(extent.sizes.get, axes))] for output, axes in parts]


def _move_rows(target: Array, source: Array, at: int) -> None:
    if source.ndim == 1:
        target, source = target[:, None], source[:, None]
    elif source.ndim > 2:
        target = target[:, *map(slice, source.shape[1:-1])]
    move_runs(target, source, [(0, at, 0, 0, source.shape[-1], len(source))])


def _pad_value(spec: TensorSpec, value: float) -> Array:
    assert spec.dtype is not None
    with np.errstate(all="ignore"):
        pad = np.array(value if abs(value) < 2**63 else float(value)).astype(spec.dtype)
    exact = spec.dtype.kind in "biu"
    if (pad.item() != value) if exact else (math.isfinite(value) and not np.isfinite(pad)):
        raise InvalidArgument(f"pad is {value!r} for input {spec.name!r}, which does not fit {spec.dtype.name}")
    return pad
