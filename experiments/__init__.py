"""Metrics, searches, reuse of results, schedules and notices. `jobs` does not know this app."""
