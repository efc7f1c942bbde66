"""Attempts as batch Jobs in one namespace."""
