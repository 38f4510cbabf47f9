"""The FastAPI app that serves the web pages, with its security headers and its error page."""

import sys
from collections.abc import Awaitable, Callable
from importlib.resources import files

from fastapi import BackgroundTasks, FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.staticfiles import StaticFiles
from pydantic import ValidationError
from starlette.exceptions import HTTPException

from redraft.contracts.errors import BadInput, RedraftError
from redraft.server.pages import (
    changes,
    explanations,
    improvements,
    judges,
    measures,
    reviews,
    runs,
    services,
    tenants,
    tunings,
)
from redraft.server.pages.memo import Memo
from redraft.server.pages.rendering import compile_templates
from redraft.server.pages.visit import NotFound, Site, Visit
from redraft.server.resumer import Resumer
from redraft.server.writer import Writer

_HEADERS = {
    # Should markup ever get through, it can neither run nor fetch anything.
    "content-security-policy": "default-src 'none'; script-src 'self'; style-src 'self' 'unsafe-inline'; "
    "img-src 'self'; connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
    "referrer-policy": "same-origin",
    "x-content-type-options": "nosniff",
    "cache-control": "no-cache",
}


def _error_page(request: Request, error: Exception) -> Response:
    status, message = 404 if isinstance(error, NotFound) else 400 if isinstance(error, BadInput) else 503, str(error)
    if isinstance(error, HTTPException):
        status, message = error.status_code, "There is no such page."
    elif isinstance(error, ValidationError | RequestValidationError):
        problem = error.errors()[0]
        status, message = 400, f"{problem['loc'][-1]}: {problem['msg']}."
    elif not isinstance(error, RedraftError):
        status, message = 500, "This is a fault in Redraft. The file server.log in the home has the details."
    return Visit(request, BackgroundTasks()).page("error.html", status, message=message)


def create_pages(writer: Writer, resumer: Resumer) -> FastAPI:
    # A thread that works out figures must hand the interpreter over quickly, to pages and to the ledger's writer.
    sys.setswitchinterval(0.001)
    compile_templates()
    app = FastAPI(openapi_url=None)
    app.state.site = Site(writer, resumer, Memo(lambda: bool(writer.ledger.leases.runs())))
    for error in (RedraftError, HTTPException, ValidationError, RequestValidationError, Exception):
        app.add_exception_handler(error, _error_page)

    @app.middleware("http")
    async def protect(request: Request, answer: Callable[[Request], Awaitable[Response]]) -> Response:
        response = await answer(request)
        response.headers.update(_HEADERS)
        return response

    for module in (runs, services, reviews, changes, judges, measures, tenants, tunings, explanations, improvements):
        app.include_router(module.router)
    app.mount("/static", StaticFiles(directory=str(files("redraft.server") / "static"), follow_symlink=True))
    return app
