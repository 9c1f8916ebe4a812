"""Answers in JSON."""

import msgspec
from starlette.responses import JSONResponse, Response


def reply(value: object, status: int = 200) -> Response:
    return Response(msgspec.json.encode(value), status, media_type="application/json")


def error_response(status: int, message: str, headers: dict[str, str] | None = None) -> Response:
    return JSONResponse({"error": message.encode(errors="replace").decode()}, status, headers)
