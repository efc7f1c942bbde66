"""`jcs init`: a first task file, guessed from what a folder holds. It needs no server, and runs none of the code."""
