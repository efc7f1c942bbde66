"""Runs jobs on real clusters while parts of JCS and of the clusters fail, and judges by what the jobs wrote."""
