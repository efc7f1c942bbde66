"""Building blocks that know nothing of tasks, clusters or projects."""
