"""The parts of the REST API and the admin that every app shares."""
