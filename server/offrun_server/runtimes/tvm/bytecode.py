"""What a Relax library's listing tells of a function's parameters and result. The library declares no types."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from offrun import Unsupported

_FUNCTION = re.compile(r"^@(\S+?)(?::\n((?:  .*\n)*)| num_inputs=\d+ vm_tir_func;)", re.MULTILINE)
_CALL = re.compile(r"^  call +(\S+) +in: (.*)dst: (\S+)", re.MULTILINE)
_RETURN = re.compile(r"  ret +(\S+)")
_PARAMETER_CHECK = re.compile(r"vm\.builtin\.check_(\w+)_info")
_MAKES_ONE_VALUE = re.compile(r"vm\.builtin\.(alloc_tensor|reshape|make_shape|shape_of|make_prim_value)")
# Each tuple may hold the last one twice, so a short listing can describe a huge result.
_MAX_RESULT_PARTS = 100_000

# A tuple of such, one value (True), or what only a run can tell (False).
type _Nesting = bool | list[_Nesting]


class Result(NamedTuple):
    """How many values a function returns, with tuples flattened. If not `certain`, each unknown counts as one."""

    values: int
    certain: bool


class Bytecode:
    def __init__(self, listing: str) -> None:
        # A function that was compiled to machine code has no body here.
        self._bodies: dict[str, str] = dict(_FUNCTION.findall(listing))
        self._results: dict[str, _Nesting] = {}

    @property
    def functions(self) -> list[str]:
        return list(self._bodies)

    def checked_kinds(self, function: str) -> dict[str, str]:
        """What the function requires of a register, such as "%0": "tensor", "shape", "prim_value" or "tuple"."""
        kinds: dict[str, str] = {}
        for callee, arguments, _ in self._calls(function):
            if arguments and (check := _PARAMETER_CHECK.fullmatch(callee)):
                kinds.setdefault(arguments[0], check[1])
        return kinds

    def result(self, function: str) -> Result:
        """A fault is a `ValueError`."""
        try:
            leaves = _leaves(self._nesting(function))
        except RecursionError:
            raise ValueError(f"the calls in {function!r} nest too deeply") from None
        return Result(len(leaves), all(leaves))

    def _calls(self, function: str) -> Iterator[tuple[str, list[str], str]]:
        for callee, arguments, target in _CALL.findall(self._bodies[function]):
            yield callee, arguments.replace(",", " ").split(), target

    def _nesting(self, function: str) -> _Nesting:
        if function not in self._results:
            self._results[function] = False  # Which is what a recursive call sees.
            registers: dict[str, _Nesting] = {
                register: kind != "tuple" for register, kind in self.checked_kinds(function).items()
            }
            for callee, arguments, target in self._calls(function):
                value = self._apply(callee, arguments, registers)
                # Both branches of an `if` write one register, and have the same type, so either tells it.
                if value is not False:
                    registers[target] = value
            if returned := _RETURN.search(self._bodies[function]):
                self._results[function] = registers.get(returned[1], False)
        return self._results[function]

    def _apply(self, callee: str, arguments: list[str], registers: dict[str, _Nesting]) -> _Nesting:
        values = [registers.get(argument, False) for argument in arguments]
        if callee in self._bodies:
            return self._nesting(callee)
        if callee == "vm.builtin.make_tuple":
            return values
        match callee, values:
            case "vm.builtin.copy", [value]:
                return value
            case "vm.builtin.tuple_getitem", [list(items), _] if re.fullmatch(r"i[0-9]{1,9}", arguments[1]):
                if (index := int(arguments[1][1:])) >= len(items):
                    raise ValueError(f"it takes item {index} of a tuple of {len(items)}")
                return items[index]
        return bool(_MAKES_ONE_VALUE.fullmatch(callee))


def _leaves(nesting: _Nesting) -> list[bool]:
    parts = [nesting]
    for part in parts:
        if isinstance(part, list):
            parts += part
        if len(parts) > _MAX_RESULT_PARTS:
            raise Unsupported(f"its result has more than {_MAX_RESULT_PARTS} values and tuples")
    return [part for part in parts if isinstance(part, bool)]
