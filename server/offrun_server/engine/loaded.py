"""A loaded handle's own state."""

from typing import NamedTuple

from .buffers import Block, Buffer
from .executables import Executable, Instance


class Plan(NamedTuple):
    """A call that has been checked once. The same descriptions again need only enough bytes."""

    instance: Instance
    task: bytes
    needs_bytes: int
    answer_bytes: int  # In its first run.
    weights: list[Block]  # Kept alive for the runs that name them.


class Loaded:
    def __init__(self, executable: Executable, devices: tuple[str, ...]) -> None:
        self.executable, self.devices = executable, devices
        self.inputs = executable.inputs  # What its runs' arguments are checked against.
        self.stored_inputs: dict[int, Buffer] = {}
        self.weights: dict[int, Buffer] = {}
        self.stored_outputs: list[Buffer] | None = None
        self.plans: dict[bytes, Plan] = {}
