"""Services, their instances, and the gateway in front of them."""
