"""The processes that hold runtimes: the front process's side of them, and their own."""
