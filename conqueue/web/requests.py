"""Where a request is aimed, under whatever path the application is mounted."""

from starlette.requests import Request

_NOT_PAGES = ("/api/", "/metrics", "/openapi.json")


def root(request: Request) -> str:
    """The path under which the application is mounted."""
    return str(request.scope.get("root_path", "")).rstrip("/")


def own_path(request: Request) -> str:
    path, start = str(request.scope["path"]), root(request)
    return path.removeprefix(start) if f"{path}/".startswith(f"{start}/") else path


def own_address(request: Request) -> str:
    """The path below the root, with the query."""
    return own_path(request) + (f"?{request.url.query}" if request.url.query else "")


def wants_page(request: Request) -> bool:
    is_page = not own_path(request).startswith(_NOT_PAGES)
    return is_page and "text/html" in request.headers.get("accept", "")
