"""Describing a site's rows for `explain`, so that no small count can be worked out."""
