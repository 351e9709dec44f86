"""Published models: their directory, their versions and their queues."""
