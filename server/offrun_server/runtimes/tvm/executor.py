"""The graph executor: calls a graph's kernels in order, on the buffers of its storage plan."""

import operator
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from offrun import Error
from offrun._dtypes import Array

from . import native
from .graph import Entry, Graph
from .kernels import bind, find_kernel
from .library import Library
from .memory import ALIGNMENT, aligned_bytes, aligned_clone, aligned_parts


class GraphExecutor:
    """Any number of threads may run it. Each borrows a workspace, and all share the weights, which no run writes.

    `weights` has the default for some of the graph's arguments, by position.
    """

    def __init__(self, library: Library, graph: Graph, weights: Mapping[int, Array]) -> None:
        self._library, self._graph = library, graph
        self._kernels = {call.kernel: find_kernel(library, call.kernel) for call in graph.calls}
        self._weights = {position: aligned_clone(array) for position, array in weights.items()}
        self._idle = [self.new_workspace()]

    def new_workspace(self) -> Workspace:
        return Workspace(self._graph, self._kernels, self._library.legacy, self._weights)

    def run(self, arguments: Sequence[Array | None]) -> list[Array]:
        try:
            workspace = self._idle.pop()
        except IndexError:
            workspace = self.new_workspace()
        try:
            return workspace.run(arguments)
        finally:
            self._idle.append(workspace)


class _Slot:
    """The storage of one argument. Kernels read a value where it lies if they can, and otherwise a copy of it."""

    def __init__(self, entry: Entry, default: Array | None, storage: Array | None) -> None:
        self.tensors: list[native.DLTensor] = []
        self.holds_default = False
        self._entry, self._default = entry, default
        self._must_copy = storage is not None
        self._copy = None if storage is None else _view(storage, entry)

    def fill(self, given: Array | None) -> None:
        array = self._default if given is None else given
        if array is None:
            raise Error("an input of the graph has no value")
        address = array.ctypes.data
        if self._must_copy or address % ALIGNMENT or not array.flags.c_contiguous:
            if self._copy is None:
                self._copy = _view(aligned_bytes(self._entry.nbytes), self._entry)
            self._copy[...] = array
            address = self._copy.ctypes.data
        for tensor in self.tensors:
            tensor.data = address
        self.holds_default = given is None and not self._must_copy


class Workspace:
    """The storage for one run at a time, and every kernel bound to it."""

    def __init__(self, graph: Graph, kernels: Mapping[str, Any], legacy: bool, weights: Mapping[int, Array]) -> None:
        # The rest of the storage holds only an argument, which is then read in place.
        owned = {entry.storage for call in graph.calls for entry in call.outputs}
        owned.update(entry.storage for entry in graph.outputs)
        self._memory, parts = aligned_parts([graph.storage[number] for number in owned])
        storage = dict(zip(owned, parts, strict=True))
        self._slots = [
            _Slot(entry, weights.get(position), storage.get(entry.storage))
            for position, (_, entry) in enumerate(graph.arguments)
        ]
        users: defaultdict[int, list[native.DLTensor]] = defaultdict(list)
        users.update(
            (entry.storage, slot.tensors) for (_, entry), slot in zip(graph.arguments, self._slots, strict=True)
        )
        tensors: dict[Entry, native.DLTensor] = {}
        self.calls = []
        for call in graph.calls:
            entries = [*call.inputs, *call.outputs]
            for entry in set(entries).difference(tensors):
                address = storage[entry.storage].ctypes.data if entry.storage in owned else 0
                tensors[entry] = native.describe_tensor(address, entry.dtype, entry.shape, legacy)
                users[entry.storage].append(tensors[entry])
            nbytes = sum(entry.nbytes for entry in call.outputs)
            self.calls.append(bind(kernels[call.kernel], [tensors[entry] for entry in entries], legacy, nbytes))
        self._names = [call.kernel for call in graph.calls]
        self._outputs = [_view(storage[entry.storage], entry) for entry in graph.outputs]
        self._keep_alive = tensors  # The bound kernels hold only their addresses.

    def run(self, arguments: Sequence[Array | None]) -> list[Array]:
        self._memory.fill(0)  # Kernels such as unique write only some rows, and the rest were another caller's.
        for slot, given in zip(self._slots, arguments, strict=True):
            if given is not None or not slot.holds_default:
                slot.fill(given)
        remaining = iter(self.calls)
        if any(map(operator.call, remaining)):  # No bytecode runs between two kernels.
            name = self._names[-1 - operator.length_hint(remaining)]
            raise Error(f"kernel {name!r} failed: {native.take_error() or 'it gave no reason'}")
        if reason := native.take_error():  # On one thread, TVM's parallel loops ignore a task's status.
            raise Error(f"a kernel failed: {reason}")
        return [output.copy() for output in self._outputs]


def _view(storage: Array, entry: Entry) -> Array:
    return np.ndarray(entry.shape, entry.dtype, storage)
