"""The Django project that ties the apps together, and `jcs up`, which runs it."""
