"""Changes that single random bytes seldom make: an extreme length, a repeated piece, a JSON value of another type."""

import json

_LENGTHS = [(2**bits - less).to_bytes(9, "little")[: bits // 8] for bits in (16, 32, 64) for less in (0, 1, 2**15)]
_VALUES = [None, True, -1, 0, 1, 2**32, 2**70, 1.5, float("inf"), "", "w", "\ud800", "(", [], [[]], [0, 0], {}, {"": 0}]


def damaged(data, chance):
    """`chance` is a `random.Random`."""
    try:
        if chance.random() < 0.75:
            return json.dumps(_with_one_change(json.loads(data), chance)).encode()
    except ValueError, RecursionError:
        pass
    start = chance.randint(0, len(data))
    end = min(start + chance.randint(1, 64), len(data))
    edit = chance.choice([chance.randbytes(1), chance.choice(_LENGTHS)])
    overwritten = data[:start] + edit + data[start + len(edit) :]
    return chance.choice([overwritten] * 4 + [data[:start], data[:start] + data[end:], data[:end] + data[start:]])


def _with_one_change(value, chance):
    if not isinstance(value, dict | list) or not value or chance.random() < 0.1:
        return chance.choice(_VALUES)
    key = chance.choice(list(value) if isinstance(value, dict) else range(len(value)))
    if chance.random() < 0.1:
        del value[key]
    else:
        value[key] = _with_one_change(value[key], chance)
    return value
