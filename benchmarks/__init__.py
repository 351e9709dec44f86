"""offrun beside NVIDIA Triton. `make bench` runs it; docs/performance.md has the method."""
