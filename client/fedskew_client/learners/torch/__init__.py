"""The learner for neural networks. No other part of a site imports torch."""
