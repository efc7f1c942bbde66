"""What workers do. Each step claims what is due, acts with no transaction open, and records what happened."""
