"""Generated stubs for the `offrun.v1` protocol."""
