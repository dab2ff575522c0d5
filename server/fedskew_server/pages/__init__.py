"""What people look at: the figures and sections that the dashboard and reports share."""
