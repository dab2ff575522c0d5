"""The site: a Flower ClientApp on one shard, and its connection to the server."""
