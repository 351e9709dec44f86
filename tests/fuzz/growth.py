"""python -m tests.fuzz.growth: how much more time and memory each parser takes for ten times the input."""

import contextlib
import time
import timeit
import tracemalloc

from .targets import TARGETS


def cost(target, data):
    def parse():
        with contextlib.suppress(*target.refusals):
            target.parse(data)

    seconds = min(timeit.repeat(parse, timer=time.process_time, number=1, repeat=5))
    tracemalloc.start()
    parse()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return len(data), seconds, peak


for name, target in TARGETS.items():
    for sample in target.samples:
        small, large = (cost(target, sample(n)) for n in (300, 3000))
        size, seconds, memory = (after / before for before, after in zip(small, large, strict=True))
        print(f"{name:14} input x{size:4.1f}  time x{seconds:4.1f}  memory x{memory:4.1f}  {large[1] * 1e3:7.1f} ms")
