"""The laboratory: public data sets, splits with a known skew, and sweeps over them."""
