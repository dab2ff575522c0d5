"""`train --model trees`: the server's half of boosting on summed histograms."""
