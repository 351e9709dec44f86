"""Seeded damage to a file, for the parsers."""

import tracemalloc

import numpy as np

import offrun

from .builders import u64

REFUSALS = (ValueError, offrun.Unsupported, offrun.ResourceExhausted)


def damaged(data, places, count):
    """Copies with a few bytes changed, or with a length made huge."""
    random = np.random.default_rng(0)
    for _ in range(count):
        changed = bytearray(data)
        for place in random.choice(places, random.integers(1, 4)):
            edit = [random.bytes(1), b"\xff" * 8, u64(1 << 33), bytes(8)][random.integers(4)][: len(data) - place]
            changed[place : place + len(edit)] = edit
        yield bytes(changed)


def count_refusals(parse, samples):
    """No sample may make the parser allocate much."""
    refused = 0
    tracemalloc.start()
    try:
        for sample in samples:
            try:
                parse(sample)
            except REFUSALS:
                refused += 1
        assert tracemalloc.get_traced_memory()[1] < 16 << 20
    finally:
        tracemalloc.stop()
    return refused
