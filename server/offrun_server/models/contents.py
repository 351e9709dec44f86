"""Reads a stored version: its settings, and the program that its files make. It watches each file that it reads."""

import contextlib
import json
from collections.abc import Callable, Sequence
from pathlib import Path, PurePath

from offrun import InvalidArgument, TvmGraph, Unsupported
from offrun._files import read_file
from offrun._programs.mpsgraph import PACKAGE_SUFFIX, is_mpsgraph_package
from offrun._programs.onnx_files import is_onnx, source_of_onnx
from offrun._programs.options import as_text
from offrun._programs.reading import read_program
from offrun._programs.source import Source

from ..programs.formats import HEAD_BYTES
from . import triton
from .config import Config, Options, read_toml
from .directory import PROGRAM_SUFFIXES, TOML, Stored

_TVM_LIBRARIES = (".so", ".tar")
_WEIGHTS = (".safetensors", ".npz")
_NOT_PROGRAMS = (*_WEIGHTS, ".params", ".json", ".toml", ".pbtxt", ".md", ".yaml", ".yml", "data", "~")


def read_config(name: str, stored: Stored) -> Config:
    path = stored.config
    if path is None:
        return Config(Options())
    if stored.watch(path).is_symlink() and not path.exists():
        raise InvalidArgument(f"{path} is a symbolic link to a file that is missing")
    if path.name != TOML:
        return triton.read_config(path, name)
    return read_toml(path, f"{name}/{TOML}" if path.parent.name == name else f"{name}/{path.parent.name}/{TOML}")


def read_source(stored: Stored, options: Options) -> Source:
    program = _named(stored, options.program) or stored.watch(stored.folder / _find_program(stored.files))
    if program.is_dir() and not is_mpsgraph_package(program):  # Triton's layout for a model of several files.
        program = stored.watch(program / "model.onnx")
    if program.suffix == ".py":
        raise Unsupported(f"{program.name} is Python, but there is no Python backend; export the model, as to ONNX")
    graph, params = _named(stored, options.graph), _named(stored, options.params)
    if program.suffix in _TVM_LIBRARIES:
        graph = graph or _only(stored, (".json",), "graph", _may_be_a_graph)
        if params and params.suffix in _WEIGHTS:
            source = TvmGraph(program, graph).to_source()
        else:
            source, params = TvmGraph(program, graph, params or _only(stored, (".params",), "params")).to_source(), None
    else:
        source = _read_program(stored, program)
        # These hold their own weights, and a download often has the same ones beside it in another format.
        if program.suffix not in (".onnx", ".offrun", PACKAGE_SUFFIX):
            params = params or _only(stored, _WEIGHTS, "params")
    source.amended(options.runtime, params, None, options.input_names, options.output_names)
    source.settings.options.runtime_options.update(as_text(options.runtime_options))
    if options.threads is not None:
        source.settings.options.runtime_options["threads"] = str(options.threads)
    return source


def _read_program(stored: Stored, path: Path) -> Source:
    if is_mpsgraph_package(path):
        for file in path.rglob("*"):
            stored.watch(file)
    elif is_onnx(_head(path)):
        return source_of_onnx(read_file(path), path, stored.watch)
    return read_program(path)


def _head(path: Path) -> bytes:
    with contextlib.suppress(OSError), path.open("rb") as file:  # read_program says why it cannot be read.
        return file.read(HEAD_BYTES)
    return b""


def _named(stored: Stored, file: str | None) -> Path | None:
    if file is None:
        return None
    if PurePath(file).is_absolute() or ".." in PurePath(file).parts or not stored.watch(stored.folder / file).exists():
        raise InvalidArgument(f"the settings name {file!r}, but the version's folder holds {list(stored.files)}")
    return stored.folder / file


def _find_program(files: Sequence[str]) -> str:
    known = [file for file in files if file.endswith(PROGRAM_SUFFIXES)]
    candidates = known or [file for file in files if not file.endswith(_NOT_PROGRAMS)]
    if len(candidates) > 1:
        candidates = [file for file in candidates if PurePath(file).stem == "model"] or candidates
    if not candidates:
        raise InvalidArgument(f"there is no program among the files {list(files)}")
    if len(candidates) > 1:
        raise InvalidArgument(f"any of {candidates} could be the program; set `program` in {TOML}")
    return candidates[0]


def _may_be_a_graph(path: Path) -> bool:
    """Labels and a tokenizer's settings are JSON too. A damaged file counts, so that its fault is reported."""
    try:
        content = json.loads(read_file(path))
    except ValueError, RecursionError:
        return True
    return isinstance(content, dict) and "nodes" in content


def _only(
    stored: Stored, suffixes: tuple[str, ...], key: str, fits: Callable[[Path], bool] = lambda path: True
) -> Path | None:
    candidates = [file for file in stored.files if file.endswith(suffixes) and fits(stored.watch(stored.folder / file))]
    if len(candidates) > 1:
        raise InvalidArgument(f"any of {candidates} could be the {key}; set `{key}` in {TOML}")
    return stored.folder / candidates[0] if candidates else None
