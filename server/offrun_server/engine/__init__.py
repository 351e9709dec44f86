"""Leases, handles, checks and ordering: what a request means, whichever way it came."""
