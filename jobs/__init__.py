"""Tasks, their jobs and the attempts at them: what is asked, where it goes, and how it ends."""
