"""The mathematics of skew: the published metrics, and a verdict built around them."""
