"""Assembles the routes, the static page, the middleware and the error handlers."""

import mimetypes
from collections.abc import Sequence
from importlib.metadata import version
from pathlib import Path

from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from fastapi.staticfiles import StaticFiles
from starlette.middleware.body_limit import RequestBodyLimitMiddleware
from starlette.types import ASGIApp, Receive, Scope, Send

from signlens.core.errors import SignlensError
from signlens.web import limits
from signlens.web.errors import BusyError, ConflictError, NotFoundError, TooLargeError
from signlens.web.registry import ModelRegistry
from signlens.web.routes import models, reading, stream, teaching
from signlens.web.suggestions import WordSuggester
from signlens.web.vocabularies import VocabularyStore

PAGE_DIRECTORY = Path(__file__).with_name("page")
_STATUS_CODES = {NotFoundError: 404, ConflictError: 409, TooLargeError: 413, BusyError: 503}
_UPLOAD_PATH_SUFFIXES = ("/read", "/lookup", "/preview", "/examples")
# The Windows registry may map .js to text/plain, which browsers reject for modules.
mimetypes.add_type("text/javascript", ".js")


def create_app(model_names: Sequence[str], data_directory: Path, words_path: Path | None = None) -> FastAPI:
    """Load the models and build the app. `Server` adds the access checks."""
    suggester = WordSuggester(words_path)
    store = VocabularyStore(data_directory)
    registry = ModelRegistry(model_names, store)
    app = FastAPI(
        title="signlens",
        version=version("signlens"),
        description=stream.PROTOCOL,
        docs_url=None,  # FastAPI's viewers load scripts from other hosts
        redoc_url=None,
        telemetry={"tracing": False, "metrics": False, "logs": False, "auto_configure": False},
    )
    for router in (
        reading.create_router(registry, suggester),
        stream.create_router(registry),
        models.create_router(registry, store),
        teaching.create_router(registry, store),
    ):
        app.include_router(router, prefix="/api")
    app.mount("/", StaticFiles(directory=PAGE_DIRECTORY, html=True))
    app.add_middleware(_limit_json_size)

    @app.exception_handler(SignlensError)
    def handle_input_error(request: Request, error: SignlensError) -> JSONResponse:
        headers = {"Retry-After": "5"} if isinstance(error, BusyError) else None
        return JSONResponse({"detail": str(error)}, _STATUS_CODES.get(type(error), 422), headers)

    @app.exception_handler(RequestValidationError)
    def handle_validation_error(request: Request, error: RequestValidationError) -> JSONResponse:
        """FastAPI's default response echoes the input, and fails if that is NaN."""
        messages = dict.fromkeys(
            cause["msg"] if cause["type"] == "name" else f"{cause['loc'][-1]}: {cause['msg']}."
            for cause in error.errors()[:3]
        )
        return JSONResponse({"detail": " ".join(messages)}, 422)

    return app


def _limit_json_size(app: ASGIApp) -> ASGIApp:
    """Routes that take a file apply their own, higher limits."""
    limited_app = RequestBodyLimitMiddleware(app, limits.MAX_JSON_BYTES)

    async def dispatch_request(scope: Scope, receive: Receive, send: Send) -> None:
        is_upload = scope.get("method") == "POST" and scope["path"].endswith(_UPLOAD_PATH_SUFFIXES)
        await (app if is_upload else limited_app)(scope, receive, send)

    return dispatch_request
