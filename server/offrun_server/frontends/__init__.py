"""Ways in. A frontend only translates; the engine decides."""
