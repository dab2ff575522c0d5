"""`--validate sites`: how a model does at sites that had no part in making it."""
