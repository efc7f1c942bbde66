"""Python and conda environments. A cluster builds one from a recipe, and then caches it like a copy."""
