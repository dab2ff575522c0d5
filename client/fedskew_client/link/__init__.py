"""The site's connection to the server."""
