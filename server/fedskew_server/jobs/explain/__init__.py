"""Saying which column differs at which site, and whether that is a fault."""
