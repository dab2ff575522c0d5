"""The HTTP side: the API, the dashboard, and what Prometheus scrapes."""
