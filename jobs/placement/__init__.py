"""Which job goes where, and why. Pure: a snapshot in, decisions with reasons out."""
