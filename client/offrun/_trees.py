"""Nested dicts, lists and tuples, for a client that may have no JAX."""

import copy
import sys
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from ._errors import InvalidArgument


def flatten(tree: Any) -> tuple[list[Any], Callable[[list[Any]], Any]]:
    """The leaves, and a function that builds the same structure around others. A list of numbers is one leaf."""
    leaves: list[Any] = []
    _map(tree, leaves.append)

    def rebuild(replacements: list[Any]) -> Any:
        remaining = iter(replacements)
        return _map(tree, lambda _: next(remaining))

    return leaves, rebuild


def _map(node: Any, function: Callable[[Any], Any]) -> Any:
    if node is None:
        return None
    if isinstance(node, Mapping):
        mapped = copy.copy(node) if isinstance(node, dict) else {}
        for key, child in node.items():
            mapped[key] = _map(child, function)
        return mapped
    if isinstance(node, list) and _is_numbers(node):
        return function(node)
    if isinstance(node, list | tuple):
        children = [_map(child, function) for child in node]
        if hasattr(node, "_fields"):
            return type(node)(*children)
        return children if isinstance(node, list) else tuple(children)
    jax = sys.modules.get("jax")
    if jax is not None and not jax.tree_util.all_leaves([node]):  # A class that is registered as a pytree.
        children, structure = jax.tree.flatten(node, is_leaf=lambda child: child is not node)
        return structure.unflatten([_map(child, function) for child in children])
    return function(node)


def _is_numbers(node: Any) -> bool:
    if isinstance(node, list):
        return bool(node) and all(map(_is_numbers, node))
    return type(node) in (bool, int, float, complex)


def split_arguments(args: tuple[Any, ...], kwargs: Mapping[Any, Any]) -> tuple[tuple[Any, ...], dict[Any, Any]]:
    """A call's positional and named inputs. A lone mapping holds named ones."""
    if len(args) == 1 and not kwargs and isinstance(args[0], Mapping):
        return (), flatten_names(args[0])
    return args, flatten_names(kwargs)


def flatten_names(mapping: Mapping[Any, Any]) -> dict[Any, Any]:
    """Join nested mappings' keys with dots, as the names of a JAX program's inputs are."""
    flat: dict[Any, Any] = {}
    for name, value in _dotted(mapping, None):
        if name in flat:
            raise InvalidArgument(f"{name!r} is given twice")
        flat[name] = value
    return flat


def _dotted(mapping: Mapping[Any, Any], prefix: object) -> Iterator[tuple[Any, Any]]:
    for key, value in mapping.items():
        name = key if prefix is None else f"{prefix}.{key}"
        if isinstance(value, list | tuple) and value and isinstance(value[0], Mapping):
            value = dict(enumerate(value))  # Layers, as in {"blocks": [{"w": ...}, ...]}.
        if isinstance(value, Mapping):
            yield from _dotted(value, name)
        else:
            yield name, value
