"""The aggregation server and the coordinator. No torch, and no access to shards."""
