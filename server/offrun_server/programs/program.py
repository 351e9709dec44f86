"""A program that has been read, and what it is to be compiled for."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from offrun import TensorSpec
from offrun._dtypes import Array
from offrun.v1 import execution_pb2 as pb


@dataclasses.dataclass
class Program:
    """A program that has been read. A runtime subclasses this to keep what `compile` needs.

    An unnamed input or output has the name "". `platforms` are those that it can run on, if not all.
    Embedded weights come after all other inputs, and have fixed types.
    With `needs_shapes`, it is compiled once for each set of input shapes.
    """

    inputs: list[TensorSpec]
    outputs: list[TensorSpec]
    _: dataclasses.KW_ONLY
    platforms: Sequence[str] = ()
    needs_shapes: bool = False
    replicas: int = 1


class Callee(NamedTuple):
    """Another executable that a program may call, compiled by the same runtime. `arguments` index `inputs`."""

    inputs: Sequence[TensorSpec]
    outputs: Sequence[TensorSpec]
    arguments: Sequence[int]
    artifact: Mapping[str, bytes | Array]


class CompileJob(NamedTuple):
    """`inputs` are the program's, with sizes filled in if it needs shapes. `constants` must become part of the code."""

    inputs: Sequence[TensorSpec]
    constants: Mapping[int, Array]
    platform: str
    replicas: int
    options: pb.CompileOptions
    callables: Mapping[str, Callee] = {}
