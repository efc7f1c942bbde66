"""What the API and the admin do with tasks."""
