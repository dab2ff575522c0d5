"""Comparing clients by accuracy, which is a binomial proportion and needs no standard error."""
