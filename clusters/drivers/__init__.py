"""A driver speaks to one kind of scheduler. Drivers register in the entry-point group `jcs.drivers`."""
