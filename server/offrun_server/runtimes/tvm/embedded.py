"""The modules that TVM serializes into a library, beside its kernels."""

from typing import NamedTuple, NoReturn

from offrun import Unsupported
from offrun._dtypes import Array
from offrun._programs.tvm_params import Reader

from .elf import Elf
from .relax_format import check_program

_LEGACY_SYMBOL, _SYMBOL = "__tvm_dev_mblob", "__tvm_ffi__library_bin"
_RELAX = "relax.VMExecutable"
_DEVICE_MODULES = ("cuda", "hexagon", "hip", "hsaco", "metal", "opencl", "rocm", "vulkan", "webgpu")


class Factory(NamedTuple):
    graph: bytes
    weights: dict[str, Array]


def read_factory(elf: Elf) -> Factory | None:
    """The graph and weights in a library from TVM 0.8 to 0.19, if it has them. A fault is a `ValueError`."""
    if not elf.defines(_LEGACY_SYMBOL):
        return None
    reader = _open(elf, _LEGACY_SYMBOL)
    factories = {}
    for _ in range(reader.count("modules")):
        kind = reader.text("a module's kind")
        if kind == "_import_tree":
            _read_import_tree(reader)
        elif kind in ("GraphExecutorFactory", "GraphRuntimeFactory"):
            graph = bytes(reader.sized("the graph"))
            count, names = reader.count("weights"), reader.names()
            if count != len(names):
                raise ValueError(f"it has {len(names)} names, but {count} weights")
            weights = {name: reader.tensor(name) for name in names}
            factories[reader.text("the module's name")] = Factory(graph, weights)
        elif kind != "_lib":  # Entries have no length, so one cannot be skipped.
            _refuse(kind)
    if len(factories) > 1 and "default" not in factories:
        raise Unsupported(f"it holds the graphs {list(factories)}; export one, or name one of them 'default'")
    return factories.get("default") or next(iter(factories.values()), None)


def holds_relax(elf: Elf) -> bool:
    """Whether it is a Relax library from today's TVM. A fault is a `ValueError`."""
    if not elf.defines(_SYMBOL):
        return False
    reader = _open(elf, _SYMBOL)
    kinds = []
    for _ in range(_read_import_tree(reader)):
        kinds.append(kind := reader.text("a module's kind"))
        if kind in _DEVICE_MODULES:
            _refuse(kind)
        if kind != "_lib":
            module = reader.sized(f"module {kind!r}")
            if kind == _RELAX:
                check_program(module)
    return kinds[:1] == [_RELAX]


def _open(elf: Elf, symbol: str) -> Reader:
    return Reader(Reader(elf.contents(symbol)).sized("its list of modules"))


def _read_import_tree(reader: Reader) -> int:
    """Return the number of modules in it."""
    starts, children = reader.numbers("modules"), reader.numbers("imports")
    modules = len(starts) - 1
    if modules < 1 or max(starts) > len(children) or max(children, default=0) >= modules:
        raise ValueError("its tree of modules refers to one that is not there")
    return modules


def _refuse(kind: str) -> NoReturn:
    if kind in _DEVICE_MODULES:
        raise Unsupported(f"it needs a {kind!r} device, but runtime 'tvm' has only the CPU; build it for target llvm")
    raise Unsupported(
        f"it holds a module of kind {kind[:100]!r}, which this server cannot run; it takes graph-executor libraries "
        "from TVM 0.8 to 0.19 built without external code generators, and Relax libraries from today's TVM"
    )
