"""The Open Inference Protocol. `calls` and `catalog` hold its logic, and gRPC and REST only carry it."""
