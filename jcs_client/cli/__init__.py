"""The `jcs` command."""
