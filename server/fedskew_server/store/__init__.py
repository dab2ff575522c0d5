"""What the server keeps on disk: jobs, models, members and its certificate authority."""
