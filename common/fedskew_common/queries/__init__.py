"""Every request that a site answers, with its reply and what that discloses."""
