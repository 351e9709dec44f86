"""Stands in for pyobjc-core."""

import contextlib

from _bridge import pools


class error(Exception):
    """An Objective-C exception."""


@contextlib.contextmanager
def autorelease_pool():
    """Whatever a message returns lives at least until its pool ends."""
    pools.stack.append([])
    try:
        yield
    finally:
        pools.stack.pop()
