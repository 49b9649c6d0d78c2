"""The HTTP server of a study. It uses FastAPI directly, because Gradio would expose upload and file routes."""

import logging
import socket
from pathlib import Path
from typing import Annotated, Any

import uvicorn
from fastapi import Body, FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import FileResponse, HTMLResponse, JSONResponse

from mugen_story.errors import MugenStoryError, check_choice
from mugen_story.evaluation.study.assignment import AssignmentService, check_caption
from mugen_story.evaluation.study.votes import StorageError

logger = logging.getLogger(__name__)
BodyField = Annotated[str, Body(embed=True)]
_MAX_REQUEST_BYTES = 1 << 16
# The headers are constant, because a file's modification time and ETag would reveal which clip was written first.
_CLIP_HEADERS = {"last-modified": "Thu, 01 Jan 1970 00:00:00 GMT", "etag": '"clip"', "cache-control": "no-store"}


def build_server(service: AssignmentService) -> FastAPI:
    """Build the app that serves `page.html` and the routes that it calls.

    Args:
        service: The study's assignment service.

    Returns:
        The ASGI app. It reports invalid input with status 400 and database failures with 503, as `{"error": message}`.
    """
    app = FastAPI(openapi_url=None, max_body_size=_MAX_REQUEST_BYTES)
    page = Path(__file__).with_name("page.html").read_text("utf-8")

    @app.get("/")
    def get_page() -> HTMLResponse:
        return HTMLResponse(page)

    @app.post("/assign")
    def assign_item(name: BodyField) -> JSONResponse:
        return JSONResponse(service.assign_item(name))

    @app.get("/clips/{token}/{position}")
    def get_clip(token: str, position: str) -> FileResponse:
        return FileResponse(service.get_clip_path(token, position), headers=_CLIP_HEADERS, media_type="video/mp4")

    @app.get("/characters/{name}")
    def get_portrait(name: str) -> FileResponse:
        check_choice("character", name, service.study.characters)
        return FileResponse(service.study.get_portrait_path(name))

    @app.post("/played")
    def record_playback(token: BodyField, position: BodyField) -> None:
        service.record_playback(token, position)

    @app.post("/check")
    def check_caption_rules(text: BodyField) -> list[dict[str, Any]]:
        return check_caption(text, service.caption_rules)

    @app.post("/answer")
    def submit_answers(token: BodyField, answers: Annotated[dict[str, str], Body()]) -> None:
        service.submit_answers(token, answers)

    @app.exception_handler(MugenStoryError)
    def handle_input_error(request: Request, error: MugenStoryError) -> JSONResponse:
        return JSONResponse({"error": str(error)}, 400)

    @app.exception_handler(RequestValidationError)
    def handle_malformed_request(request: Request, error: RequestValidationError) -> JSONResponse:
        return JSONResponse({"error": "The request is malformed. Reload the page."}, 400)

    @app.exception_handler(StorageError)
    def handle_storage_error(request: Request, error: StorageError) -> JSONResponse:
        logger.error("%s", error)
        return JSONResponse(
            {"error": "The server cannot save answers. Contact the study's organizer, then retry."}, 503
        )

    return app


def serve_study(service: AssignmentService, listener: socket.socket) -> None:
    """Serve a study until the process is interrupted.

    Args:
        service: The study's assignment service.
        listener: A listening socket, from `create_listener`.
    """
    uvicorn.Server(uvicorn.Config(build_server(service), log_level="warning")).run([listener])
