"""A shell runs a POSIX script, with streams, somewhere that sees a cluster's workdir."""
