"""What is worked out from configs and finished runs."""
