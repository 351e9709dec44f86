"""Real servers, small programs and other help for tests."""
