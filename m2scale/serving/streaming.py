"""The WebSocket for simultaneous translation, which takes words as they come."""

import asyncio
from contextlib import suppress
from typing import Any

from fastapi import FastAPI, HTTPException, WebSocket, WebSocketDisconnect
from starlette.concurrency import run_in_threadpool
from starlette.status import WS_1008_POLICY_VIOLATION

from m2scale.errors import UserError
from m2scale.inference.options import DecodeOptions
from m2scale.serving.bodies import R, read_message
from m2scale.serving.schemas import AUTO, StreamMessage, StreamRequest
from m2scale.serving.service import Service
from m2scale.text.live import spaced_after, words_of

_FIRST_MESSAGE_SECONDS, _IDLE_SECONDS = 10, 600


def add_stream_route(app: FastAPI, service: Service) -> None:
    settings, open_streams, turn = service.settings, set[int](), asyncio.Lock()

    @app.websocket("/stream")
    async def stream(socket: WebSocket) -> None:
        # Browsers let any page open a WebSocket, whatever CORS says.
        origin = socket.headers.get("origin")
        if (
            origin
            and origin.partition("://")[2] != socket.headers.get("host")
            and not {origin, "*"} & {*settings.origins}
        ):
            return await socket.close(WS_1008_POLICY_VIOLATION)
        await socket.accept()
        with suppress(WebSocketDisconnect):
            try:
                fields = service.admit(await _receive(socket, StreamRequest, _FIRST_MESSAGE_SECONDS))
                if len(open_streams) >= settings.max_waiting:
                    raise UserError(f"The server is busy: {settings.max_waiting} streams are open. Try again later.")
                open_streams.add(id(socket))
                await (_echo(socket) if fields.source == fields.target else translate(socket, fields))
            except (HTTPException, UserError) as error:
                await socket.send_json({"error": error.detail if isinstance(error, HTTPException) else str(error)})
                await socket.close(WS_1008_POLICY_VIOLATION)
            finally:
                open_streams.discard(id(socket))

    async def translate(socket: WebSocket, fields: StreamRequest) -> None:
        translator = await run_in_threadpool(_simultaneous_translator, service, fields)
        from m2scale.packs.simultaneous.translator import StreamState  # if it were absent, the line above would refuse

        state = StreamState()

        async def send_output(is_end: bool) -> None:
            words, lost = state.collect()
            await _send(socket, "".join(words), state.read, lost, is_end)

        while True:
            message = await _receive(socket, StreamMessage, _IDLE_SECONDS)
            service.metrics.characters.labels(fields.source, fields.target).inc(len(message.q))
            for word in await run_in_threadpool(words_of, message.q):
                async with turn:  # a word at a time, so that a long message delays no other stream
                    await run_in_threadpool(translator.read, state, word)
                await send_output(is_end=False)
            if message.end:
                async with turn:
                    await run_in_threadpool(translator.finish, [state])
                await send_output(is_end=True)
            if message.ack:
                await socket.send_json({"ack": True})


def _simultaneous_translator(service: Service, fields: StreamRequest) -> Any:
    """Raises UserError if the request cannot be translated word by word."""
    if fields.source == AUTO:
        raise UserError("A stream cannot wait for its language to be detected. Name the source.")
    if fields.glossary or service.glossary(fields.source, fields.target):
        raise UserError("Words that are translated as they come cannot follow a glossary.")
    domain, decoder = service.packs(fields.domain, fields.decoder)
    options = DecodeOptions(via=fields.via or service.settings.via, wait=fields.wait, domain=domain, decoder=decoder)
    return service.translator.router.simultaneous(fields.source, fields.target, options)


def can_stream(service: Service, fields: StreamRequest) -> bool:
    """Whether /stream would take this first message."""
    try:
        _simultaneous_translator(service, fields)
    except UserError:
        return False
    return True


async def _echo(socket: WebSocket) -> None:
    """A stream whose source is its target gets its own words back."""
    read, previous = 0, ""
    while True:
        message = await _receive(socket, StreamMessage, _IDLE_SECONDS)
        for number, word in enumerate(await run_in_threadpool(words_of, message.q)):
            read, previous = read + 1, word if number else spaced_after(previous, word)
            await _send(socket, previous, read, [], is_end=False)
            await asyncio.sleep(0)  # sending need not yield to other clients
        if message.end:
            await _send(socket, "", read, [], is_end=True)
        if message.ack:
            await socket.send_json({"ack": True})


async def _send(socket: WebSocket, text: str, read: int, lost: list[str], is_end: bool) -> None:
    await socket.send_json({"text": text, "read": read, "lost": lost, "end": is_end})


async def _receive(socket: WebSocket, schema: type[R], seconds: float) -> R:
    try:
        message = await asyncio.wait_for(socket.receive(), seconds)
    except TimeoutError:
        raise UserError(f"No message came for {seconds} seconds.") from None
    if message["type"] == "websocket.disconnect":
        raise WebSocketDisconnect
    return read_message(message.get("text") or message.get("bytes") or "", schema)
