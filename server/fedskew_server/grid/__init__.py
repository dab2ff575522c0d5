"""Ways to reach sites: our own gRPC streams, or any Flower `Grid`."""
