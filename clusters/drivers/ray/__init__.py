"""Ray, through its Jobs API; with a shell beside it where the cluster has a workdir."""
