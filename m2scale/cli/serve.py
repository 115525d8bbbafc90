"""The serve command."""

import socket
import sys
from typing import Annotated

from typer import Option

from m2scale.cli.options import Beam, Device, Model, Precision
from m2scale.errors import UserError


def serve(
    model: Model,
    port: Annotated[int, Option(min=0, max=65535)] = 5000,
    host: Annotated[str, Option(help="The address to listen on.")] = "127.0.0.1",
    api_key: Annotated[str | None, Option(envvar="M2SCALE_API_KEY", help="Require this key.")] = None,
    beam: Beam = 4,
    max_request_bytes: Annotated[int, Option(min=1, help="Larger requests get 413.")] = 262_144,
    max_waiting: Annotated[int, Option(min=1, help="With this many requests queued, more get 429.")] = 256,
    max_languages: Annotated[int, Option(min=2, help="Languages to keep in memory.")] = 16,
    device: Device = "auto",
    precision: Precision = "auto",
) -> None:
    """Serve a model over HTTP, with LibreTranslate's routes."""
    import uvicorn

    from m2scale import Translator
    from m2scale.artifacts.model_folder import ModelFolder
    from m2scale.search.beam import Search
    from m2scale.serving.app import Settings, build_app

    settings = Settings(Search(beam).beam, api_key, max_request_bytes, max_waiting)
    folder = ModelFolder(model)
    folder.verify()  # now, and not at some client's first request for a language
    app = build_app(Translator.load(folder.location, device, precision, max_languages), settings)
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        raise UserError(f"Cannot listen on {host}:{port}: {error.strerror}. Choose another --port.") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    print(f"Serving on http://{host}:{listener.getsockname()[1]}", file=sys.stderr, flush=True)
    uvicorn.Server(uvicorn.Config(app, log_level="warning")).run([listener])
