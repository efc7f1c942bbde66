"""Python functions as jobs. The server sees only packages and a command, and never unpickles."""
