"""Clusters: what operators define, their health and inventory, and how JCS talks to them."""
