"""Commands that work on files: partition, task and inspect."""
