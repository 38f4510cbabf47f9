"""How a browser gets in: a link carries the pages' key once, and a cookie after that."""

import hmac
from urllib.parse import quote

from starlette.requests import HTTPConnection
from starlette.responses import HTMLResponse, RedirectResponse, Response

from redraft.ledger.home import page_key

_COOKIE_SECONDS = 90 * 24 * 3600
_LOCKED = """<!doctype html><html lang="en"><meta charset="utf-8"><meta name="color-scheme" content="light dark">
<meta name="viewport" content="width=device-width"><title>Redraft</title>
<body style="font: 16px/1.5 system-ui, sans-serif; max-width: 32rem; margin: 20vh auto; padding: 1rem">
<h1>This browser has no key yet</h1>
<p>Run <code>redraft ui</code> where the results are, and open the link that it prints. Then reload this page.</p>
"""


def _matches(offered: str, key: str) -> bool:
    return hmac.compare_digest(offered.encode(errors="replace"), key.encode())


def browser_refusal(visit: HTTPConnection, secret: str) -> Response | None:
    """None for a browser that has the cookie."""
    # Cookies ignore ports, and each home has a port of its own.
    key, cookie = page_key(secret), f"redraft-{visit.url.port}"
    if _matches(visit.query_params.get("key", ""), key):
        path, query = "/" + quote(visit.scope["path"].lstrip("/")), visit.url.remove_query_params("key").query
        response = RedirectResponse(f"{path}?{query}" if query else path, 303)
        response.set_cookie(cookie, key, max_age=_COOKIE_SECONDS, httponly=True, samesite="lax")
        return response
    return None if _matches(visit.cookies.get(cookie, ""), key) else HTMLResponse(_LOCKED, 401)
