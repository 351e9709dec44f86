"""The runs that a version makes before it takes calls: to warm up, and to check that batching changes no result."""

import itertools
import math
from collections.abc import Awaitable, Iterator, Mapping, Sequence

import numpy as np

from offrun import Error, InvalidArgument
from offrun._dtypes import Array, DType, Shape
from offrun._signature import Specs

from .batching import Batching
from .program import Program
from .signature import Signature

# By the bytes in a float, and relative to the largest expected magnitude or 1. Kernels differ between batch sizes.
_TOLERANCES = {1: 0.25, 2: 2e-2, 4: 1e-4, 8: 1e-9}
# To try in turn for an axis that has no buckets, since a program may take only some sizes.
_FREE_SIZES = (8, 64, 224, 1)
_MATE_SCALES = (1e3, -1e3, 1e-3)


def _is_refusal(error: Error) -> bool:
    """Made-up inputs may be wrong for a sound program."""
    return type(error) in (InvalidArgument, Error)


async def _unless_refused[T](run: Awaitable[T]) -> T | None:
    try:
        return await run
    except Error as error:
        if not _is_refusal(error):
            raise
        return None


class Trials:
    def __init__(self, program: Program, signature: Signature) -> None:
        self._program, self._signature = program, signature
        self._random = np.random.default_rng(0)

    async def warm(self, batching: Batching | None) -> None:
        """Compile and run every shape that is known ahead, or else one small one."""
        dtypes = [spec.dtype for spec in self._program.inputs.specs if spec.dtype is not None]
        if len(dtypes) < len(self._program.inputs):
            return
        for rows, sizes in self._known_shapes(batching):
            types = list(zip(self._shapes(rows, sizes, 1), dtypes, strict=True))
            self._program.check_room(sum(math.prod(shape) * dtype.itemsize for shape, dtype in types))
            await _unless_refused(self._program.run([np.zeros(shape, dtype) for shape, dtype in types]))

    def _known_shapes(self, batching: Batching | None) -> Iterator[tuple[int | None, Mapping[str, int]]]:
        if batching is None:
            yield None, {}
            return
        shapes = itertools.product(batching.row_buckets or [1], *batching.buckets.values())
        for rows, *sizes in shapes if self._program.needs_shapes else [next(shapes)]:
            yield rows, dict(zip(batching.buckets, sizes, strict=True))

    def _shapes(self, rows: int | None, sizes: Mapping[str, int], free: int) -> list[Shape]:
        shapes = []
        for spec in self._signature.inputs.specs:
            shape = tuple(size if isinstance(size, int) else sizes.get(size, free) for size in spec.shape)
            shapes.append(self._signature.for_program(spec.name, shape if rows is None else (rows, *shape[1:])))
        return shapes

    async def find_batching_fault(self, batching: Batching) -> str | None:
        """Run a row alone, and then padded and beside others. Say how its result differed, if it did."""
        fills = {name: _room_for_padding(sizes) for name, sizes in batching.buckets.items()}
        least, short, full = ({name: sizes[which] for name, sizes in fills.items()} for which in range(3))
        refusal, checked = "no output was finite", False
        for free, sign in itertools.product(_FREE_SIZES, (1, -1)):
            if checked and sign == 1:
                break
            row = self._row(batching, self._shapes(1, short, free), sign)
            try:
                expected = await self._alone(batching, row)
            except Error as error:
                if not _is_refusal(error):
                    raise
                refusal = str(error)
                continue
            checked |= not expected or any(np.isfinite(output).any() or not output.size for output in expected)
            mates = await self._mates(batching, self._shapes(1, full, free))
            if fault := await self._compare(batching, row, mates, expected):
                return fault
            if fault := await self._compare_with_lengths(batching, row, mates):
                return fault
            # Such an axis may follow its name up to a point, as when the output keeps the first ten tokens.
            if batching.has_misnamed_axes:
                row = self._row(batching, self._shapes(1, least, free), sign)
                if fault := await self._compare_if_it_runs(batching, row, mates):
                    return fault
        return None if checked else f"it could not be checked on made-up inputs ({refusal})"

    def _row(self, batching: Batching, shapes: Sequence[Shape], sign: int) -> list[Array]:
        """Integers are a valid index and a valid mask, and unlike the padding."""
        self._program.check_room(8 * sum(map(math.prod, shapes)))  # Random numbers are made as float64.
        return [
            np.full(shape, (2 if dtype.kind != "b" else 0) if pad == 1 else 1, dtype)
            if dtype.kind in "biu"
            else (sign * self._random.uniform(0.5, 1.5, shape)).astype(dtype)
            for dtype, shape, pad in zip(batching.dtypes, shapes, batching.pads, strict=True)
        ]

    async def _mates(self, batching: Batching, shapes: Sequence[Shape]) -> list[list[Array]]:
        """Each input is as unlike the row's as the program accepts."""
        mates = []
        for scale in _MATE_SCALES:
            mate = self._row(batching, shapes, 1)
            for index, tame in enumerate(list(mate)):
                for tried in (scale, np.sign(scale)):
                    mate[index] = self._wild(tame.dtype, tame.shape, tried)
                    if await self._accepts(batching, mate):
                        break
                else:
                    mate[index] = tame
            mates.append(mate)
        return mates

    def _wild(self, dtype: DType, shape: Shape, scale: float) -> Array:
        if dtype.kind in "biu":
            # Small enough to stay near a table that a kernel indexes without a check.
            return self._random.integers(0, 100 if abs(scale) > 1 and dtype.kind != "b" else 2, shape).astype(dtype)
        return (scale * self._random.uniform(0.5, 1.5, shape)).astype(dtype)

    async def _accepts(self, batching: Batching, row: list[Array]) -> bool:
        return await _unless_refused(self._together(batching, [row])) is not None

    async def _compare_with_lengths(self, batching: Batching, row: list[Array], mates: list[list[Array]]) -> str | None:
        """An integer may be its row's length, and a length of 1 would hide all that happens next to the padding."""
        short, full = (batching.extent([array.shape for array in each]).sizes for each in (row, mates[0]))
        for (index, spec), axis in itertools.product(enumerate(self._program.inputs.specs), short):
            dtype = batching.dtypes[index]
            if dtype.kind not in "iu" or short.keys() & spec.shape or full[axis] > np.iinfo(dtype).max:
                continue
            filled = [_filled(mate, index, full[axis]) for mate in mates]
            accepted = all([await self._accepts(batching, mate) for mate in filled])
            tried = _filled(row, index, short[axis])
            fault = await self._compare_if_it_runs(batching, tried, filled if accepted else mates)
            if fault and not await self._is_past_the_end(batching, tried, _filled(row, index, short[axis] - 1)):
                return f"{fault}, and {spec.name!r} is the size of {axis!r}"
        return None

    async def _is_past_the_end(self, batching: Batching, row: list[Array], one_less: list[Array]) -> bool:
        """Whether the integer was a bad index. Compiled code does not fail on one: it takes the last item, or NaN."""
        if not self._program.needs_shapes:
            return False
        found, last = await self._alone(batching, row), await self._alone(batching, one_less)
        return all(np.array_equal(a, b) or np.isnan(a).any() for a, b in zip(found, last, strict=True))

    async def _compare_if_it_runs(self, batching: Batching, row: list[Array], mates: list[list[Array]]) -> str | None:
        expected = await _unless_refused(self._alone(batching, row))
        return None if expected is None else await self._compare(batching, row, mates, expected)

    async def _compare(
        self, batching: Batching, row: list[Array], mates: list[list[Array]], expected: list[Array]
    ) -> str | None:
        large, negative, small = mates
        crowd = [*itertools.islice(itertools.cycle(mates), min(batching.max_rows, 8) - 1), row]
        for rows in ([row], [row, large], [negative, row], [small, row, large], crowd):
            if len(rows) > batching.max_rows:
                continue
            setting = "padded" if len(rows) == 1 else "in a batch with other rows"
            try:
                results = await self._together(batching, rows)
            except Error as error:
                if not _is_refusal(error):
                    raise
                return f"a row that runs alone fails when it is {setting} ({error})"
            position = next(position for position, each in enumerate(rows) if each is row)
            if difference := _difference(self._program.outputs, expected, results[position]):
                return f"{difference} when its row is {setting}"
        return None

    async def _alone(self, batching: Batching, row: list[Array]) -> list[Array]:
        if isinstance(self._program.inputs.specs[0].shape[0], int):  # Copies of the row fill a fixed batch.
            outputs = await self._run(batching, [np.repeat(array, batching.max_rows, axis=0) for array in row])
            return [output[:1] for output in outputs]
        return await self._run(batching, row)

    async def _together(self, batching: Batching, rows: Sequence[list[Array]]) -> list[list[Array]]:
        extents = [batching.extent([array.shape for array in row]) for row in rows]
        targets = [np.empty(shape, dtype) for dtype, shape in batching.types(extents)]
        batching.merge(rows, targets)
        outputs = await self._run(batching, targets)
        return list(batching.split(extents, range(len(outputs)), outputs, [array.shape for array in targets]))

    async def _run(self, batching: Batching, arrays: list[Array]) -> list[Array]:
        outputs = await self._program.run(arrays)
        batching.note_trial([array.shape for array in arrays], outputs)
        return outputs


def _filled(row: list[Array], index: int, value: int) -> list[Array]:
    return [np.full_like(array, value) if at == index else array for at, array in enumerate(row)]


def _room_for_padding(buckets: Sequence[int]) -> tuple[int, int, int]:
    """A size that barely fills the room in a bucket, one that half fills it, and that bucket."""
    gaps = [(before, bucket) for before, bucket in itertools.pairwise([0, *buckets]) if bucket - before > 1]
    before, bucket = gaps[0] if gaps else (buckets[-1],) * 2
    half = (before + bucket) // 2
    return min(before + 2, half), half, bucket


def _difference(specs: Specs, expected: Sequence[Array], found: Sequence[Array]) -> str | None:
    for name, want, got in zip(specs.names, expected, found, strict=True):
        if want.shape != got.shape:
            return f"output {name!r} changes shape from {list(want.shape)} to {list(got.shape)}"
        if want.dtype.kind in "biu":
            if not np.array_equal(want, got):
                return f"output {name!r} changes"
            continue
        tolerance = _TOLERANCES[want.dtype.itemsize // (2 if want.dtype.kind == "c" else 1)]
        wide = np.complex128 if want.dtype.kind == "c" else np.float64
        want, got = want.astype(wide), got.astype(wide)
        allowed = tolerance * np.abs(want[np.isfinite(want)]).max(initial=1)
        close = np.isclose(got, want, rtol=0, atol=allowed, equal_nan=True)
        if not close.all():
            return f"output {name!r} changes from {want[~close][0]:.6g} to {got[~close][0]:.6g}"
    return None
