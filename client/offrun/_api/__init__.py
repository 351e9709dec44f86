"""The public API. Each method is written once, as a coroutine, and serves both clients."""
