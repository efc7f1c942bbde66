"""The operator's console: the Django admin."""
