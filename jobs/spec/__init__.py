"""Task files: their schema, and what a checked one becomes. Pure."""
