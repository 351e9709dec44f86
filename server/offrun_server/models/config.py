"""A version's settings, whether from `publish`, `model.toml` or Triton's `config.pbtxt`."""

import dataclasses
import difflib
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, NamedTuple

import pydantic

from offrun import InvalidArgument
from offrun._dtypes import DType, Shape
from offrun._files import read_file

_Count = Annotated[int, pydantic.Field(ge=1, le=1 << 30)]
_DEFAULT_ROWS = 32


class Options(pydantic.BaseModel, extra="forbid", strict=True, frozen=True):
    """The keys of `model.toml`."""

    batching: bool = False
    max_batch_size: _Count = _DEFAULT_ROWS
    buckets: dict[str, Annotated[list[_Count], pydantic.Field(min_length=1)]] = {}
    pad: dict[str, int | float | bool] = {}
    check_batching: bool = True
    device: str | None = None
    instances: Annotated[int, pydantic.Field(ge=1, le=64)] = 1
    runtime: str | None = None
    input_names: list[str] | None = None
    output_names: list[str] | None = None
    threads: _Count | None = None
    runtime_options: dict[str, str | int | float | bool] = {}
    # Files in the version's folder, where their names do not tell.
    program: str | None = None
    graph: str | None = None
    params: str | None = None

    @property
    def insists_on_rows(self) -> bool:
        """Whether `max_batch_size` was chosen. Its default gives way to the program's first axis and to buckets."""
        return self.max_batch_size != _DEFAULT_ROWS


class Declared(NamedTuple):
    """An input or output as callers see it. Both shapes include any batch axis, and -1 is a size that a call chooses.

    `reshape` is the shape that the program has for the same bytes, if it is another.
    """

    name: str
    dtype: DType
    shape: Shape
    reshape: Shape | None = None


@dataclasses.dataclass(frozen=True)
class TritonSettings:
    """What `config.pbtxt` can say and `model.toml` cannot."""

    # Above 0, every tensor's first axis is a batch of at most this many rows, whether or not calls are merged.
    max_batch_size: int = 0
    # Left empty, the program's own.
    inputs: tuple[Declared, ...] = ()
    outputs: tuple[Declared, ...] = ()
    # From `version_policy`: serve only the newest so many, of all versions or of `specific`. None is no policy.
    serve_newest: int | None = None
    specific: frozenset[int] | None = None
    # The whole file as a serialized ModelConfig, since clients read `format` and `parameters` back.
    source: bytes = b""


class Config(NamedTuple):
    options: Options
    triton: TritonSettings | None = None


def checked_options(given: Mapping[str, Any], origin: str) -> Options:
    try:
        options = Options.model_validate(given)
    except pydantic.ValidationError as failure:
        problem = failure.errors()[0]
        key = ".".join(map(str, problem["loc"][:2]))
        if problem["type"] != "extra_forbidden":
            raise InvalidArgument(f"{origin}: {key} is {problem['input']!r}, but {problem['msg'].lower()}") from None
        close = difflib.get_close_matches(key, Options.model_fields, 1)
        hint = f"did you mean {close[0]!r}?" if close else f"the keys are {', '.join(Options.model_fields)}"
        raise InvalidArgument(f"{origin}: there is no key {key!r}; {hint}") from None
    if (options.buckets or options.pad) and not options.batching:
        raise InvalidArgument(f"{origin}: buckets and pad have no effect unless batching is on")
    return options


def read_toml(path: Path, origin: str) -> Config:
    try:
        return Config(checked_options(tomllib.loads(read_file(path).decode("utf-8-sig")), origin))
    except UnicodeDecodeError:
        raise InvalidArgument(f"{origin} is not UTF-8 text; save it as UTF-8") from None
    except tomllib.TOMLDecodeError as error:
        raise InvalidArgument(f"{origin} is not valid TOML: {error}") from None
