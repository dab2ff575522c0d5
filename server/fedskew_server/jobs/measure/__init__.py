"""The job that measures skew."""
