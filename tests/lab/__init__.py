"""Real cluster software, started privately on this machine. Needs root and `python -m tests.lab.install`."""
