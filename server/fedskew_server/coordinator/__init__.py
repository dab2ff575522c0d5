"""The HTTP side: the API and what Prometheus scrapes."""
