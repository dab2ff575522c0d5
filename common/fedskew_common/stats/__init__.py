"""Mathematics in numpy and scipy alone."""
