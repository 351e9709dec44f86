"""Programs and weights on the client: reading them, and saving them as packages."""
