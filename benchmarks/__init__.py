"""A regular package, or the `benchmarks` that opacus installs would hide this folder."""
