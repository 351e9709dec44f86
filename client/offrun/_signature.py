"""What a program takes and returns. The SDK and the server check arguments with this one set of rules."""

import collections
import dataclasses
import itertools
import math
import operator
import reprlib
from collections.abc import Collection, Hashable, Iterable, Mapping, Sequence

from ._dtypes import DType, Shape, Types, dtype_from_proto, dtype_to_proto, format_type
from ._errors import InvalidArgument
from .v1 import tensor_pb2

ANY_SIZE = "?"

_brief = reprlib.Repr()
_brief.maxlist, _brief.maxstring = 12, 100


@dataclasses.dataclass(frozen=True, slots=True)
class TensorSpec:
    """An input or an output.

    A string in `shape` is a size that each call chooses: a symbol such as `"batch"`, or `"?"` if it has no name.
    `dtype` is None if the program declares no type at all. `donated` marks an input whose memory a run may reuse.
    `embedded` marks a weight that the program has its own value for, which `load_params` can replace.
    """

    name: str
    dtype: DType | None
    shape: tuple[int | str, ...]
    donated: bool = False
    embedded: bool = False

    @property
    def nbytes(self) -> int | None:
        """None unless the dtype and all the sizes are fixed."""
        sizes = [size for size in self.shape if isinstance(size, int)]
        if self.dtype is None or len(sizes) < len(self.shape):
            return None
        return math.prod(sizes) * self.dtype.itemsize

    def __str__(self) -> str:
        return f"{self.name}: {format_type(self.dtype, self.shape)}"


def spec_to_proto(spec: TensorSpec) -> tensor_pb2.TensorSpec:
    names = [size if isinstance(size, str) and size != ANY_SIZE else "" for size in spec.shape]
    return tensor_pb2.TensorSpec(
        name=spec.name,
        dtype=None if spec.dtype is None else dtype_to_proto(spec.dtype),
        shape=[-1 if isinstance(size, str) else size for size in spec.shape],
        dim_names=names if any(names) else (),
        donated=spec.donated,
        embedded=spec.embedded,
    )


def spec_from_proto(message: tensor_pb2.TensorSpec) -> TensorSpec:
    names = dict(enumerate(message.dim_names))
    return TensorSpec(
        message.name,
        dtype_from_proto(message.dtype) if message.HasField("dtype") else None,
        tuple(size if size >= 0 else names.get(axis) or ANY_SIZE for axis, size in enumerate(message.shape)),
        message.donated,
        message.embedded,
    )


def check_donations(donated: Sequence[Hashable], inputs: Sequence[Hashable]) -> None:
    """A run writes over a donated buffer, so it cannot also read it as another input."""
    distinct = set(donated)
    if distinct and sum(map(distinct.__contains__, inputs)) > len(distinct):
        raise InvalidArgument("a buffer cannot be both donated and given for another input of the same run")


class Specs:
    """A program's inputs, or its outputs."""

    def __init__(self, role: str, specs: Iterable[TensorSpec]) -> None:
        self.role = role
        self.specs = tuple(specs)
        self.names = tuple(spec.name for spec in self.specs)
        self.labels = tuple(f"{role} {name!r}" for name in self.names)  # For errors.
        self.required = tuple(spec for spec in self.specs if not spec.embedded)
        self.all_fixed = all(spec.nbytes is not None for spec in self.specs)
        self.fixed_bytes = sum(spec.nbytes or 0 for spec in self.specs)
        self._embedded = {index for index, spec in enumerate(self.specs) if spec.embedded}
        self._by_name = {name: index for index, name in enumerate(self.names)}

    @classmethod
    def from_proto(cls, role: str, messages: Iterable[tensor_pb2.TensorSpec]) -> Specs:
        return cls(role, map(spec_from_proto, messages))

    def __len__(self) -> int:
        return len(self.specs)

    def __str__(self) -> str:
        return _brief.repr([str(spec) for spec in self.required])

    def independent(self, from_axis: int = 0) -> Specs:
        """Without the names that would make two sizes agree, on this axis and the later ones."""
        uses = collections.Counter(size for spec in self.specs for size in spec.shape if isinstance(size, str))
        shared = {name: ANY_SIZE for name, count in uses.items() if count > 1}
        specs = []
        for spec in self.specs:
            rest = (shared.get(size, size) if isinstance(size, str) else size for size in spec.shape[from_axis:])
            specs.append(dataclasses.replace(spec, shape=(*spec.shape[:from_axis], *rest)))
        return Specs(self.role, specs)

    def index(self, key: str | int) -> int:
        """The position of the one with this name or position."""
        if isinstance(key, str):
            if key in self._by_name:
                return self._by_name[key]
        elif hasattr(key, "__index__") and 0 <= key < len(self):
            return operator.index(key)
        raise InvalidArgument(f"there is no {self.role} {_brief.repr(key)}; the program has {self._list()}")

    def indices(self, keys: Iterable[str | int]) -> list[int]:
        found = [self.index(key) for key in keys]
        if len(set(found)) < len(found):
            ordered = sorted(found)
            twice = next(index for index, following in itertools.pairwise(ordered) if index == following)
            raise InvalidArgument(f"{self.role} {self.names[twice]!r} is given twice")
        return found

    def bind(self, keys: Sequence[str | int | None], supplied: Collection[int] = ()) -> list[int]:
        """The input that each argument of a call is for. None is a positional argument.

        Positions skip the `supplied` inputs, which have weights loaded, unless every input is given by position.
        They always skip embedded weights.
        """
        positional, in_order = keys.count(None), list(range(len(self)))
        if keys == in_order or positional == len(keys) == len(self) == len(self.required):
            return in_order
        skipped = self._embedded if positional == len(self.required) else self._embedded.union(supplied)
        free = [index for index in range(len(self)) if index not in skipped]
        if positional > len(free):
            raise InvalidArgument(f"{len(keys)} inputs were given, but the program takes {self._list(free)}")
        positions = iter(free)
        found = self.indices(next(positions) if key is None else key for key in keys)
        if missing := sorted(set(free).difference(found, supplied)):
            raise InvalidArgument(f"{len(keys)} inputs were given; still needed: {self._list(missing)}")
        return found

    def types_with(self, given: Mapping[int, tuple[DType, Shape]]) -> Types:
        """Every input's type. One that was not given is an embedded weight, whose type is fixed."""
        return tuple(given.get(index, (spec.dtype, spec.shape)) for index, spec in enumerate(self.specs))  # type: ignore[arg-type]

    def check(self, given: Iterable[tuple[int, DType, Shape]]) -> None:
        """Refuse any type that is not the declared one. Runtimes may compare only byte sizes, or nothing."""
        symbols: dict[str, tuple[int, str]] = {}
        for index, dtype, shape in given:
            spec = self.specs[index]
            if spec.dtype is None or (dtype == spec.dtype and shape == spec.shape):
                continue
            pairs = list(zip(spec.shape, shape, strict=False))
            wrong_size = any(isinstance(declared, int) and declared != size for declared, size in pairs)
            if dtype != spec.dtype or len(shape) != len(spec.shape) or wrong_size:
                raise InvalidArgument(
                    f"{self.labels[index]} is {format_type(dtype, shape)}, "
                    f"but the program takes {format_type(spec.dtype, spec.shape)}"
                )
            for declared, size in pairs:
                if isinstance(declared, str) and declared != ANY_SIZE:
                    first_size, first_name = symbols.setdefault(declared, (size, spec.name))
                    if size != first_size:
                        raise InvalidArgument(
                            f"dimension {declared!r} is {first_size} in {self.role} {first_name!r}, "
                            f"but {size} in {spec.name!r}"
                        )

    def _list(self, indices: Sequence[int] | None = None) -> str:
        specs = self.specs if indices is None else [self.specs[index] for index in indices]
        return f"{len(specs)}: {_brief.repr([str(spec) for spec in specs])}" if specs else "none"
