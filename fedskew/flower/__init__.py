"""fedskew as a Flower App, for a SuperLink or Flower's simulation. See docs/flower.md."""
