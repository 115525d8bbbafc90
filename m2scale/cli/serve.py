"""The serve command."""

import re
import socket
import sys
from typing import TYPE_CHECKING, Annotated

from typer import Option

from m2scale.cli.options import Beam, Decoder, Device, Domain, Model, Precision, Via
from m2scale.errors import UserError
from m2scale.languages.direction import Direction

if TYPE_CHECKING:
    from m2scale.text.glossary import Glossary


def serve(
    model: Model,
    port: Annotated[int, Option(min=0, max=65535)] = 5000,
    host: Annotated[str, Option(help="The address to listen on.")] = "127.0.0.1",
    api_key: Annotated[str | None, Option(envvar="M2SCALE_API_KEY", help="Require this key.")] = None,
    via: Via = "auto",
    beam: Beam = None,
    max_request_bytes: Annotated[int, Option(min=1, help="Larger requests get 413.")] = 262_144,
    max_file_bytes: Annotated[int, Option(min=1, help="The same for /translate_file.")] = 5 << 20,
    glossary: Annotated[list[str] | None, Option(metavar="[de:fr=]FILE", help="For one direction, or for all.")] = None,
    domain: Domain = None,
    decoder: Decoder = None,
    cors: Annotated[list[str] | None, Option(metavar="ORIGIN", help="Let this origin's pages call; * is any.")] = None,
    max_waiting: Annotated[int, Option(min=1, help="With this many requests queued, more get 429.")] = 256,
    max_languages: Annotated[int, Option(min=2, help="Languages to keep in memory.")] = 16,
    device: Device = "auto",
    precision: Precision = "auto",
) -> None:
    """Serve a model over HTTP, with LibreTranslate's routes."""
    import uvicorn

    from m2scale import Translator
    from m2scale.artifacts.model_folder import ModelFolder
    from m2scale.serving.app import build_app
    from m2scale.serving.service import Settings

    glossaries = dict(map(_read_glossary, glossary or []))
    settings = Settings(
        beam=beam,
        api_key=api_key,
        max_request_bytes=max_request_bytes,
        max_waiting=max_waiting,
        max_file_bytes=max_file_bytes,
        origins=cors or [],
        glossaries=glossaries,
        domain=domain,
        decoder=decoder,
        via=via,
    )
    view = (folder := ModelFolder(model)).view(domain, decoder)
    folder.verify()  # now, and not at some client's first request for a language
    translator = Translator.load(folder.location, device, precision, max_languages)
    for direction, terms in [(None, None), *glossaries.items()]:  # so that a mistake in the options shows now
        source, target = direction or [
            next(filter(can, view.languages)) for can in (view.can_encode, view.can_generate)
        ]
        translator.translate([], source, target, via=via, beam=beam, glossary=terms, domain=domain, decoder=decoder)
    app = build_app(translator, settings)
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        raise UserError(f"Cannot listen on {host}:{port}: {error.strerror}. Choose another --port.") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    print(f"Serving on http://{host}:{listener.getsockname()[1]}", file=sys.stderr, flush=True)
    uvicorn.Server(uvicorn.Config(app, log_level="warning", ws_max_size=max_request_bytes)).run([listener])


def _read_glossary(argument: str) -> tuple[Direction | None, "Glossary"]:
    """Read a glossary named as FILE, for every direction, or as de:fr=FILE."""
    from m2scale.cli.streams import read_glossary
    from m2scale.text.glossary import Glossary

    named = re.fullmatch(r"([\w-]+:[\w-]+)=(.+)", argument)
    direction = Direction.parse(named[1]) if named else None
    return direction, Glossary(read_glossary(named[2] if named else argument, "utf-8", direction or ()))
