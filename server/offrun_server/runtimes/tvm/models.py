"""Makes a model that can run out of a program's files. The compiler does so to check them, and a worker to run them."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Protocol

from offrun import InvalidArgument, TensorSpec
from offrun._dtypes import Array, format_type
from offrun._programs.tvm_params import parse_params

from .elf import Elf
from .embedded import holds_relax, read_factory
from .executor import GraphExecutor
from .files import File, Files
from .graph import Graph, parse_graph
from .kernels import find_kernel, linked_weight
from .library import Library
from .relax import RelaxExecutor, RelaxFunction


class Executor(Protocol):
    def run(self, arguments: Sequence[Array | None]) -> list[Array]:
        """Takes each of the model's inputs, with None for one that has a weight."""


@dataclasses.dataclass
class Model:
    """`start` takes more weights, by position in `inputs`."""

    inputs: list[TensorSpec]
    outputs: list[TensorSpec]
    start: Callable[[Mapping[int, Array]], Executor]


def open_model(files: Files, function: str | None = None, declared_outputs: int = 0) -> Model:
    """The library must be linked. The other arguments are for `RelaxFunction`."""
    with files.library.blamed():
        elf = Elf(files.library.data)
        if holds_relax(elf):
            if extra := files.graph or files.params:
                raise InvalidArgument(
                    f"it is a Relax library, which takes no {extra.role} file, but {extra.name!r} is given as one; "
                    "give its weights to compile as params="
                )
            relax = RelaxFunction(Library(files.library.data, elf), function, declared_outputs)
            return Model(relax.inputs, relax.outputs, lambda weights: RelaxExecutor(relax, weights))
        if function is not None:
            raise InvalidArgument(f"the option function={function!r} is for Relax libraries, and this is not one")
    return _open_graph(files, elf)


def _open_graph(files: Files, elf: Elf) -> Model:
    with files.library.blamed():
        factory = read_factory(elf)
        if factory is None and files.graph is None:
            raise InvalidArgument("it holds no graph or Relax program; pass offrun.TvmGraph(library, graph, params)")
    graph_file = files.graph or files.library._replace(data=factory.graph if factory else b"")
    with graph_file.blamed():
        graph = parse_graph(graph_file.data)
    with files.library.blamed():
        library = Library(files.library.data, elf)
        for call in graph.calls:
            find_kernel(library, call.kernel)
        weights = _match(graph, factory.weights if factory else {})
        for position, (_, entry) in enumerate(graph.arguments):
            if (linked := linked_weight(library, entry)) is not None:
                weights[position] = linked
    if files.params is not None:
        weights |= _read_params(graph, files.params)

    # Weights go after the real inputs, so that positions count only those.
    order = sorted(range(len(graph.arguments)), key=weights.__contains__)
    graph = graph._replace(arguments=[graph.arguments[position] for position in order])
    defaults = {place: weights[position] for place, position in enumerate(order) if position in weights}
    inputs = [
        TensorSpec(name, entry.dtype, entry.shape, embedded=place in defaults)
        for place, (name, entry) in enumerate(graph.arguments)
    ]
    outputs = [TensorSpec("", entry.dtype, entry.shape) for entry in graph.outputs]
    return Model(inputs, outputs, lambda more: GraphExecutor(library, graph, {**defaults, **more}))


def _read_params(graph: Graph, file: File) -> dict[int, Array]:
    with file.blamed():
        weights = parse_params(file.data)
        names = [argument.name for argument in graph.arguments]
        # TVM skips these, and so runs on the wrong weights when given the file from before the build.
        if unknown := sorted(set(weights).difference(names)):
            raise ValueError(
                f"it has the weights {unknown[:12]}, but the graph takes {names[:12]}; "
                "save the params that the build returned"
            )
        return _match(graph, weights)


def _match(graph: Graph, weights: Mapping[str, Array]) -> dict[int, Array]:
    matched = {}
    for position, (name, entry) in enumerate(graph.arguments):
        if (array := weights.get(name)) is not None:
            given, needed = format_type(array.dtype, array.shape), format_type(entry.dtype, entry.shape)
            if given != needed:
                raise ValueError(f"weight {name!r} is {given}, but the graph takes {needed}")
            matched[position] = array
    return matched
