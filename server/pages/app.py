"""The pages as one app."""

from fastapi import FastAPI

from redraft.server.errands import Errands
from redraft.server.writer import Writer


def create_pages(writer: Writer, errands: Errands) -> FastAPI:
    return FastAPI(openapi_url=None)
