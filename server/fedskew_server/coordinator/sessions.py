"""Signing in to the dashboard, and guarding its forms against other sites."""

import asyncio
import secrets
from typing import Any
from urllib.parse import parse_qsl

from fastapi import APIRouter, Request, Response
from fastapi.responses import HTMLResponse, RedirectResponse

from fedskew_server.coordinator.tickets import issue_ticket, signature, ticket_is_valid
from fedskew_server.pages.render import render

SESSION_SECONDS = 12 * 3600

HEADERS = {
    # Plotly sets styles inline, and draws heat maps as images.
    "Content-Security-Policy": (
        "default-src 'self'; style-src 'self' 'unsafe-inline'; img-src data: blob:;"
        " form-action 'self'; frame-ancestors 'none'; base-uri 'none'"
    ),
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}

router = APIRouter(include_in_schema=False)


class SignedOut(Exception):
    pass


class Forged(Exception):
    pass


def page(request: Request, template: str, title: str, status: int = 200, **values: Any) -> Response:
    shared: dict[str, Any] = {"title": title, "csrf": _csrf(request)}
    shared |= {"subtitle": "", "sections": [], "live": False}
    return HTMLResponse(render(template, **shared | values), status, HEADERS)


async def signed_in(request: Request) -> None:
    if not _csrf(request):
        raise SignedOut


async def posted(request: Request) -> dict[str, str]:
    """A form's values, if it was sent from a page of this session."""
    values, expected = await _form(request), _csrf(request)
    if not expected or not secrets.compare_digest(
        values.pop("csrf", "").encode(), expected.encode()
    ):
        raise Forged("That form is not from this session, so nothing was changed. Open it again.")
    return values


@router.get("/login")
def sign_in_by_link(request: Request, ticket: str = "") -> Response:
    if ticket_is_valid(request.app.state.token, "link", ticket):
        return _start_session(request)
    problem = "That link has expired. `fedskew dashboard` prints a new one." if ticket else ""
    return page(request, "login.html", "Sign in", problem=problem)


@router.post("/login")
async def sign_in(request: Request) -> Response:
    given = (await _form(request)).get("token", "").strip()
    if secrets.compare_digest(given.encode(), request.app.state.token.encode()):
        return _start_session(request)
    problem = "That is not this server's token."
    return await asyncio.to_thread(page, request, "login.html", "Sign in", 401, problem=problem)


@router.post("/logout")
async def sign_out(request: Request) -> Response:
    await posted(request)
    response = RedirectResponse("/login", 303)
    response.delete_cookie(_cookie(request))
    return response


def _start_session(request: Request) -> Response:
    response = RedirectResponse("/", 303, HEADERS)
    response.set_cookie(
        _cookie(request),
        issue_ticket(request.app.state.token, "session", SESSION_SECONDS),
        SESSION_SECONDS,
        httponly=True,
        secure=request.url.scheme == "https",
    )
    return response


def _cookie(request: Request) -> str:
    """Browsers share cookies between a host's ports, so each server has its own name."""
    return f"fedskew-{request.app.state.core.members.authority.certificate.serial_number % 10**8}"


def _csrf(request: Request) -> str | None:
    """None unless signed in."""
    token, session = request.app.state.token, request.cookies.get(_cookie(request), "")
    return (
        signature(token, f"form {session}") if ticket_is_valid(token, "session", session) else None
    )


async def _form(request: Request) -> dict[str, str]:
    return dict(parse_qsl((await request.body()).decode(errors="replace")))
