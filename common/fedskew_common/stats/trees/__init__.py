"""The mathematics of boosted trees on summed histograms (Chen and Guestrin, KDD 2016)."""
