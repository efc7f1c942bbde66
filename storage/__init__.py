"""Packages, the stores that hold their content, and their copies on clusters."""
