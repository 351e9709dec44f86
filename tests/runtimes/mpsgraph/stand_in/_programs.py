"""A graph as plain data, which can be run and saved."""

from typing import NamedTuple

import numpy as np
from _bridge import abort, require
from _ops import OPS


class Result(NamedTuple):
    """An argument that is the result of an earlier node."""

    node: int


class Node(NamedTuple):
    selector: str
    arguments: list
    name: str


PLACEHOLDER, CALL = "placeholderWithShape_dataType_name_", "callSymbolName_inputTensors_outputTypes_name_"


def compute(selector, arguments):
    try:
        with np.errstate(all="ignore"):
            result = np.asarray(OPS[selector](*arguments))
    except (ValueError, IndexError) as error:
        abort(f"{selector}: {error}")
    require(result.size and result.ndim <= 16, f"{selector} gave the shape {result.shape}")
    return result


class Program(NamedTuple):
    """`feeds` and `targets` are numbers of nodes. `types` are each node's dtype and shape, with -1 for any size."""

    nodes: list
    types: list
    feeds: list
    targets: list
    callables: dict

    def check_inputs(self, given):
        require(len(given) == len(self.feeds), f"{len(given)} inputs for {len(self.feeds)} feeds")
        for (dtype, shape), feed in zip(given, self.feeds, strict=True):
            own_dtype, own_shape = self.types[feed]
            fits = len(shape) == len(own_shape) and all(b in (a, -1) for a, b in zip(shape, own_shape, strict=True))
            require(dtype == own_dtype and fits, f"{dtype}{shape} was fed to {self.nodes[feed]}")

    def run(self, inputs):
        self.check_inputs([(array.dtype, array.shape) for array in inputs])
        values = dict(zip(self.feeds, inputs, strict=True))
        for number, (selector, arguments, name) in enumerate(self.nodes):
            if selector == PLACEHOLDER:
                require(number in values, f"the placeholder {name!r} has no feed")
            elif selector == CALL:
                symbol, operands, place = arguments
                require(symbol in self.callables, f"there is no callable {symbol!r}")
                values[number] = self.callables[symbol].run([values[each.node] for each in operands])[place]
                require((values[number].dtype, values[number].shape) == self.types[number], f"{symbol}'s outputTypes")
            else:
                values[number] = compute(selector, [values[a.node] if type(a) is Result else a for a in arguments])
        return [values[target] for target in self.targets]

    def output_types(self, given):
        self.check_inputs(given)
        if any(-1 in shape for _, shape in given) or all(-1 not in self.types[feed][1] for feed in self.feeds):
            return [self.types[target] for target in self.targets]
        return [(array.dtype, array.shape) for array in self.run([np.zeros(shape, dtype) for dtype, shape in given])]
