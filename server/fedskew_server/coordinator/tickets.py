"""Proof, for a limited time and one purpose, that someone held the coordinator's token."""

import hmac
import time

LINK_SECONDS = 3600


def signature(token: str, text: str) -> str:
    return hmac.new(token.encode(), text.encode(), "sha256").hexdigest()


def issue_ticket(token: str, purpose: str, seconds: float) -> str:
    expiry = int(time.time() + seconds)
    return f"{expiry}.{signature(token, f'{purpose} {expiry}')}"


def ticket_is_valid(token: str, purpose: str, ticket: str) -> bool:
    expiry, _, given = ticket.partition(".")
    expected = signature(token, f"{purpose} {expiry}")
    return hmac.compare_digest(given.encode(), expected.encode()) and int(expiry) > time.time()


def sign_in_link(url: str, token: str) -> str:
    """Opens the dashboard for an hour from now, and does not give the token away."""
    return f"{url.rstrip('/')}/login?ticket={issue_ticket(token, 'link', LINK_SECONDS)}"
