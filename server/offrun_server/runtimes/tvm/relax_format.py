"""Checks a serialized Relax program before TVM reads it, as TVM allocates whatever a length asks for."""

import math

from offrun import Unsupported
from offrun._programs.tvm_params import Reader

_MAGIC, _MAGIC_WITH_SCOPES = 0xD225DE2F4214151D, 0xD225DE2F4214151E
_FORMAT_VERSION = "0.14"
_EXTERNAL, _BYTECODE, _MACHINE_CODE = range(3)
_INT, _FLOAT, _DTYPE, _STRING, _SHAPE, _TENSOR = 1, 3, 5, 65, 69, 70


def check_program(data: memoryview) -> None:
    """A fault is a `ValueError`."""
    reader = Reader(data)
    magic = reader.number("the Relax header")
    if magic not in (_MAGIC, _MAGIC_WITH_SCOPES):
        raise ValueError("its Relax program does not start with the magic number")
    if (version := reader.text("the Relax version")) != _FORMAT_VERSION:
        raise Unsupported(
            f"its Relax format is {version[:20]!r}, but this server reads {_FORMAT_VERSION!r}; "
            "export it with the version of TVM that client.info() shows"
        )
    last_instruction = max([_check_function(reader) for _ in range(reader.count("functions"))], default=0)
    for _ in range(reader.count("memory scopes") if magic == _MAGIC_WITH_SCOPES else 0):
        reader.number("a memory scope")
        reader.text("a memory scope")
    for number in range(reader.count("constants")):
        _check_constant(reader, f"constant {number}")
    starts, words = reader.numbers("instructions"), reader.numbers("words of code")
    if last_instruction > len(starts) or max(starts, default=-1) >= len(words):
        raise ValueError("its Relax program refers to an instruction that is not there")


def _check_function(reader: Reader) -> int:
    """Return where its instructions end."""
    (kind,) = reader.unpack("<i", "a function's kind")
    name = reader.text("a function's name")
    start, end, arity, _registers = reader.unpack("<QQqq", f"function {name!r}")
    parameters = [reader.text("a parameter's name") for _ in range(reader.count("parameters"))]
    if kind not in (_EXTERNAL, _BYTECODE, _MACHINE_CODE) or start > end:
        raise ValueError(f"function {name!r} has kind {kind}, and instructions {start} to {end}")
    if kind != _EXTERNAL and arity != len(parameters):
        raise ValueError(f"function {name!r} takes {arity} parameters, but names {len(parameters)}")
    return int(end)


def _check_constant(reader: Reader, what: str) -> None:
    (kind,) = reader.unpack("<i", what)
    if kind == _TENSOR:
        (_, bits, lanes), shape, data = reader.raw_tensor(what)
        if math.prod(shape) * bits * lanes > len(data) * 8:
            raise ValueError(f"{what} has the shape {list(shape)}, but only {len(data)} bytes")
    elif kind == _SHAPE:
        reader.numbers(f"sizes in {what}")
    elif kind == _STRING:
        reader.text(what)
    elif kind in (_INT, _FLOAT, _DTYPE):
        reader.take(4 if kind == _DTYPE else 8, what)
    else:
        raise ValueError(f"{what} is of the unknown kind {kind}")
