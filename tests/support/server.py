"""The real server on loopback, in a thread of the test's process, so that a test can hold, break or stop it."""

import asyncio
import socket
import threading
from dataclasses import replace

import uvicorn
from starlette.responses import PlainTextResponse

from m2scale.serving.app import build_app
from m2scale.serving.service import Settings
from tests.support.jobs import wait_until

DEFAULTS = Settings(beam=None, api_key=None, max_request_bytes=262_144, max_waiting=256)


class Server:
    """A request for a path in `held` waits until the path is removed. One in `broken` gets a proxy's error."""

    def __init__(self, translator, **settings):
        self.held, self.broken, self.paths = set(), set(), []
        self._app, self._port = build_app(translator, replace(DEFAULTS, **settings)), 0

    async def __call__(self, scope, receive, send):
        path = "/".join(scope["path"].split("/")[:2])
        self.paths.append(path)
        while path in self.held:
            await asyncio.sleep(0.02)
        await (PlainTextResponse("Bad Gateway", 502) if path in self.broken else self._app)(scope, receive, send)

    def start(self):
        """On the same port as before, if it has been stopped."""
        listener = socket.create_server(("127.0.0.1", self._port))
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._port = listener.getsockname()[1]
        self.url = f"http://127.0.0.1:{self._port}"
        self._server = uvicorn.Server(uvicorn.Config(self, lifespan="off", log_config=None, access_log=False))
        self._thread = threading.Thread(target=self._server.run, args=([listener],), daemon=True)
        self._thread.start()
        wait_until(lambda: self._server.started, pause=0.01)
        return self

    def stop(self):
        self.held.clear()
        self._server.should_exit = True
        self._thread.join()
