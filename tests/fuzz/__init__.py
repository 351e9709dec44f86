"""Fuzzing of the parsers that offrun has of its own."""
