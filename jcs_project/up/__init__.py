"""`jcs up`: the whole system as child processes of one small supervisor, which does not load Django."""
