"""Program formats: how each is recognized, and what its signature is."""
