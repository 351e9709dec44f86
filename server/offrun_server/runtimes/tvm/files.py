"""The files of a program, and errors that name them."""

import contextlib
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from offrun import CompileError, Error, InvalidArgument
from offrun._dtypes import Array


class File(NamedTuple):
    role: str
    name: str
    data: bytes

    @contextlib.contextmanager
    def blamed(self) -> Iterator[None]:
        """Put this file's name before any error. Parsers report damage as `ValueError`, and TVM as `RuntimeError`."""
        try:
            yield
        except (ValueError, RuntimeError) as error:
            raise CompileError(f"{self.role} {self.name!r} is not valid: {error}") from None
        except Error as error:
            raise type(error)(f"{self.role} {self.name!r}: {error}") from None


class Files(NamedTuple):
    library: File
    graph: File | None = None
    params: File | None = None

    @classmethod
    def from_named(cls, named: Mapping[str, Array]) -> Files:
        """The first is the library, whatever its name. The others are named ROLE/NAME."""
        (first, library), *others = named.items()
        files = {"library": File("library", first.removeprefix("library/") or "program", library.tobytes())}
        for key, data in others:
            role, _, name = key.partition("/")
            if role not in cls._fields or role in files:
                raise InvalidArgument(
                    f"the program has a file {key!r}, but a TVM library takes only one 'graph/NAME' "
                    "and one 'params/NAME' beside it"
                )
            files[role] = File(role, name or role, data.tobytes())
        return cls(**files)

    def named(self) -> dict[str, bytes]:
        return {f"{file.role}/{file.name}": file.data for file in self if file is not None}
