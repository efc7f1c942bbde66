"""Apps and services in a browser, each at a host name of its own."""
