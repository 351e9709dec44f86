"""What a Relax library's listing tells of a function's parameters and result. The library declares no types."""

import re
from typing import NamedTuple, TypeAlias

_FUNCTION = re.compile(r"^@(\S+?)(?::\n((?:  .*\n)*)| num_inputs=\d+ vm_tir_func;)", re.MULTILINE)
_CALL = re.compile(r"  call +(\S+) +in: (.*?) *dst: (\S+)")
_RETURN = re.compile(r"  ret +(\S+)")
_PARAMETER_CHECK = re.compile(r"vm\.builtin\.check_(\w+)_info")
_MAKES_ONE_VALUE = re.compile(r"vm\.builtin\.(alloc_tensor|reshape|make_shape|shape_of|make_prim_value)")

# A tuple of such, one value (True), or what only a run can tell (False).
_Nesting: TypeAlias = "bool | list[_Nesting]"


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
        for callee, arguments, _ in _CALL.findall(self._bodies[function]):
            if check := _PARAMETER_CHECK.fullmatch(callee):
                kinds.setdefault(arguments.partition(",")[0], check[1])
        return kinds

    def result(self, function: str) -> Result:
        leaves = _leaves(self._nesting(function))
        return Result(len(leaves), all(leaves))

    def _nesting(self, function: str) -> _Nesting:
        if function not in self._results:
            self._results[function] = False  # Which is what a recursive call sees.
            body = self._bodies[function]
            registers: dict[str, _Nesting] = {
                register: kind != "tuple" for register, kind in self.checked_kinds(function).items()
            }
            for callee, arguments, target in _CALL.findall(body):
                value = self._apply(callee, arguments.split(", ") if arguments else [], registers)
                # Both branches of an `if` write one register, and have the same type, so either tells it.
                if value is not False:
                    registers[target] = value
            if returned := _RETURN.search(body):
                self._results[function] = registers.get(returned[1], False)
        return self._results[function]

    def _apply(self, callee: str, arguments: list[str], registers: dict[str, _Nesting]) -> _Nesting:
        values = [registers.get(argument, False) for argument in arguments]
        if callee in self._bodies:
            return self._nesting(callee)
        if callee == "vm.builtin.make_tuple":
            return values
        if callee == "vm.builtin.copy":
            return values[0]
        if callee == "vm.builtin.tuple_getitem" and isinstance(values[0], list):
            return values[0][int(arguments[1].removeprefix("i"))]
        return bool(_MAKES_ONE_VALUE.fullmatch(callee))


def _leaves(nesting: _Nesting) -> list[bool]:
    return [leaf for item in nesting for leaf in _leaves(item)] if isinstance(nesting, list) else [nesting]
