"""Slurm, through its own commands: on this machine, or on a login node over SSH."""
