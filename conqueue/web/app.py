"""Puts the ASGI application together."""

from conqueue.lib.importing import needs_extra

with needs_extra("web"):
    from fastapi import FastAPI
    from starlette.staticfiles import StaticFiles

    from conqueue.web import api, forms, login, metrics, pages

from conqueue import ConfigError, Conqueue
from conqueue.web.errors import SHOWN_ERRORS, show_error
from conqueue.web.guard import Guard
from conqueue.web.known_queues import KnownQueues
from conqueue.web.memos import Memos
from conqueue.web.sessions import Sessions
from conqueue.web.tokens import Token

_ROOM_FOR_OPTIONS = 256 * 1024


def make_web(app: Conqueue) -> FastAPI:
    if not app.settings.web_token:
        raise ConfigError(
            "Set WEB_TOKEN, or CONQUEUE_WEB_TOKEN in the environment, to a long random string."
        )
    # FastAPI's own documentation pages load scripts from other hosts.
    web = FastAPI(title="conqueue", docs_url=None, redoc_url=None)
    web.state.client = app.client()
    web.state.token = token = Token(app.settings.web_token, app.settings.prefix)
    web.state.memos = memos = Memos(app.client())
    web.state.sessions = sessions = Sessions(token, memos)
    web.state.queues = KnownQueues(app.client())
    for module in (api, metrics, pages, forms, login):
        web.include_router(module.router)
    web.mount("/static", StaticFiles(packages=[("conqueue.web", "static")]))
    for kind in SHOWN_ERRORS:
        web.add_exception_handler(kind, show_error)
    web.add_middleware(Guard, token, sessions, app.settings.max_payload_bytes + _ROOM_FOR_OPTIONS)
    return web
