"""The stand-in's message passing: every call is checked against Apple's table before it is carried out.

This folder takes the place of the PyObjC modules, and nothing else. The environment sets it up:

    STAND_IN_MACOS    the version that it plays
    STAND_IN_TABLE    mpsgraph-selectors.json. Without it, calls are checked only against the methods written here.
    STAND_IN_FOLDER   where it keeps a journal of calls, and looks for the files that switch its faults on
"""

import inspect
import json
import os
import re
import sys
import threading
import zlib
from pathlib import Path


def version(text):
    return (*map(int, text.split(".")), 0, 0)[:3]


MACOS = version(os.environ["STAND_IN_MACOS"])
FOLDER = Path(os.environ["STAND_IN_FOLDER"])
TABLE = json.loads(Path(os.environ["STAND_IN_TABLE"]).read_text()) if os.environ.get("STAND_IN_TABLE") else None

# Apple's table leaves Foundation out.
_FOUNDATION = {
    "NSData": {"+dataWithBytes:length:": ["const void *", "NSUInteger"]},
    "NSError": {"-code": [], "-domain": [], "-localizedDescription": []},
    "NSObject": {"+alloc": [], "-init": []},
    "NSProcessInfo": {"+processInfo": [], "-operatingSystemVersion": []},
    "NSURL": {"+fileURLWithPath:": ["NSString *"]},
}
_DICTIONARIES = {
    "MPSGraphCallableMap *": ("NSString *", "MPSGraphExecutable *"),
    "MPSGraphTensorDataDictionary *": ("MPSGraphTensor *", "MPSGraphTensorData *"),
    "MPSGraphTensorShapedTypeDictionary *": ("MPSGraphTensor *", "MPSGraphShapedType *"),
}
_INTEGERS = {"NSInteger": range(-(2**63), 2**63), "NSUInteger": range(2**64), "NSNumber *": range(-(2**63), 2**64)}
_ENUMS = {name: value for values in TABLE["enums"].values() for name, value in values.items()} if TABLE else {}


class _Pools(threading.local):
    def __init__(self):
        self.stack = []


pools = _Pools()


def abort(reason):
    """As MPSGraph does on a failed assertion."""
    print(f"MPSGraph stand-in: failed assertion: {reason}", file=sys.stderr, flush=True)
    os.abort()


def require(holds, reason):
    if not holds:
        abort(reason)


def switched_on(fault):
    return (FOLDER / fault).exists()


def note(*entry):
    with (FOLDER / f"journal-{os.getpid()}").open("a") as journal:
        journal.write(json.dumps(entry, default=lambda value: type(value).__name__) + "\n")


def enum(name):
    if TABLE is None and name.startswith(("MPS", "MTL")):
        return zlib.crc32(name.encode())
    if name not in _ENUMS:
        raise AttributeError(f"Apple's table has no {name}")
    return _ENUMS[name]


def introduced(class_name, selector):
    return version(_entry([class_name], selector).get("introduced", "0")) if TABLE else (0,)


def _entry(class_names, selector):
    for name in class_names:
        if selector in _FOUNDATION.get(name, {}):
            return {"args": [{"type": each} for each in _FOUNDATION[name][selector]]}
        if entry := (TABLE["classes"].get(name) or TABLE["protocols"].get(name, {})).get("selectors", {}).get(selector):
            return entry
    raise AttributeError(f"Apple's table has no {selector} on {class_names[0]}")


def _fits(value, declared, block_arguments=0):
    if element := re.fullmatch(r"NSArray<(.*)> \*", declared.replace("MPSShape *", "NSArray<NSNumber *> *")):
        return isinstance(value, list | tuple) and all(_fits(each, element[1]) for each in value)
    if declared in _DICTIONARIES:
        keys, values = _DICTIONARIES[declared]
        return isinstance(value, dict) and all(_fits(k, keys) and _fits(v, values) for k, v in value.items())
    if declared in _INTEGERS:
        return type(value) is int and value in _INTEGERS[declared]
    if declared in TABLE["enums"]:
        return type(value) is int and value in TABLE["enums"][declared].values()
    if declared.endswith("Handler"):
        return callable(value) and len(inspect.signature(value).parameters) == block_arguments
    if plain := {"BOOL": bool, "NSString *": str, "double": float, "const void *": bytes | memoryview}.get(declared):
        return isinstance(value, plain)
    wanted = declared.removeprefix("id<").rstrip("> *")
    return isinstance(value, NSObject) and value._ready and wanted in [each.__name__ for each in type(value).__mro__]


def _check_arguments(selector, entry, arguments):
    if len(arguments) != len(entry["args"]):
        raise TypeError(f"{selector} takes {len(entry['args'])} arguments, but was given {len(arguments)}")
    for place, (value, declared) in enumerate(zip(arguments, entry["args"], strict=True)):
        # PyObjC counts self and the selector, and a block's own pointer.
        block = entry.get("pyobjc", {}).get("arguments", {}).get(str(place + 2), {}).get("callable", {})
        fits = _fits(value, declared["type"], len(block.get("arguments", ())) - 1)
        if not (declared.get("nullable") if value is None else fits):
            raise TypeError(f"argument {place} of {selector} is {value!r}, but must be {declared['type']}")


def _message(receiver, cls, name, find_method):
    selector = ("+" if receiver is cls else "-") + name.replace("_", ":")
    entry = TABLE and _entry([each.__name__ for each in cls.__mro__], selector)
    if entry and version(entry.get("introduced", "0")) > MACOS:
        raise AttributeError(f"{selector} is new in macOS {entry['introduced']}")
    method = find_method()

    def send(*arguments):
        if not pools.stack:
            raise RuntimeError(f"{selector} was sent with no autorelease pool, which leaks")
        if entry:
            _check_arguments(selector, entry, arguments)
        if receiver is not cls:
            if receiver._ready == name.startswith("init"):
                raise TypeError(f"{selector} was sent to a {cls.__name__}, but an object is initialized once, first")
            receiver._ready = True
        if name.startswith(cls._journalled):
            note(cls.__name__, name, *(sorted(map(str, each)) if type(each) is dict else each for each in arguments))
        result = method(*arguments)
        pools.stack[-1].append(result)
        return result

    return send


class _Class(type):
    def __getattribute__(cls, name):
        if name.startswith("_") or name == "mro":
            return type.__getattribute__(cls, name)
        return _message(cls, cls, name, lambda: type.__getattribute__(cls, name))


class NSObject(metaclass=_Class):
    """Any name with no leading underscore is a selector."""

    _ready = True
    _journalled = ("set", "disable", "run", "compile", "specialize", "getOutput", "serialize", "callSymbol")

    def __init__(self, **fields):
        self.__dict__.update((f"_{name}", value) for name, value in fields.items())

    def __getattribute__(self, name):
        if name.startswith("_"):
            return object.__getattribute__(self, name)
        return _message(self, type(self), name, lambda: self._method(name))

    def _method(self, name):
        return object.__getattribute__(self, name)

    @classmethod
    def alloc(cls):
        return cls(ready=False)

    def init(self):
        return self
