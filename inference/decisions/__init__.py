"""What should become of a service and its instances. Pure: times are seconds on the database's clock."""
