"""How a site and the server talk: kits, frames, messages and compressed updates."""
