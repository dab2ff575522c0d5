"""A model and its data loading. Nothing here imports fedskew."""
