"""Connections to a server: how they are opened, and how calls survive their loss."""
