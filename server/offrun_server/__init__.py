"""The offrun server. docs/architecture.md describes its processes."""
