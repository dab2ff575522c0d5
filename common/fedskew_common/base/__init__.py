"""What every package builds on: errors, records, names, seeds, files, logs and plug-ins."""
