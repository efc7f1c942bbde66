"""How the whole installation is doing, for Prometheus and for the console."""
