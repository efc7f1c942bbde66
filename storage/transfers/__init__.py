"""Moves packages to and from a cluster: through its shell, or by the cluster itself where it can reach the store."""
