"""Named objects in a folder or an S3 bucket. They know nothing of packages, or of Django."""
