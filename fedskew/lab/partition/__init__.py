"""Splitting one data set among clients, with a known kind and amount of skew."""

from fedskew.lab.partition.spec import SCHEMES, ClientRecord, Manifest, Split
from fedskew.lab.partition.split import Partition, split_data

__all__ = ["SCHEMES", "ClientRecord", "Manifest", "Partition", "Split", "split_data"]
