"""The wire format, shared by the SDK, the server's front process and its workers."""
