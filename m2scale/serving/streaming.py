"""The WebSocket that takes words as they come."""

import asyncio
from contextlib import suppress

from fastapi import FastAPI, HTTPException, WebSocket, WebSocketDisconnect
from starlette.concurrency import run_in_threadpool
from starlette.status import WS_1008_POLICY_VIOLATION

from m2scale.errors import UserError
from m2scale.inference.interpreter import Speech
from m2scale.serving.queries import Q, StreamWish, Words, read_message
from m2scale.serving.service import Service
from m2scale.text.live import words_of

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
                await converse(socket)
            except (HTTPException, UserError) as error:
                await socket.send_json({"error": error.detail if isinstance(error, HTTPException) else str(error)})
                await socket.close(WS_1008_POLICY_VIOLATION)
            finally:
                open_streams.discard(id(socket))

    async def converse(socket: WebSocket) -> None:
        service.admit(wish := await _receive(socket, StreamWish, _FIRST_MESSAGE_SECONDS))
        if len(open_streams) >= settings.max_waiting:
            raise UserError(f"{settings.max_waiting} streams are open. Try again later.")
        open_streams.add(id(socket))
        if wish.source == "auto":
            raise UserError("A stream cannot wait for its language to be detected. Name the source.")
        if wish.glossary or service.glossary(wish.source, wish.target):
            raise UserError("Words that are translated as they come cannot follow a glossary.")
        options = wish.wait, wish.domain or settings.domain, wish.decoder or settings.decoder
        interpreter = await run_in_threadpool(service.translator._interpreter, wish.source, wish.target, *options)
        speech = Speech()

        async def send_news(is_end: bool) -> None:
            words, lost = speech.collect()
            await socket.send_json({"text": "".join(words), "read": speech.read, "lost": lost, "end": is_end})

        while True:
            message = await _receive(socket, Words, _IDLE_SECONDS)
            service.metrics.characters.labels(wish.source, wish.target).inc(len(message.q))
            for word in await run_in_threadpool(words_of, message.q):
                async with turn:  # a word at a time, so that a long message delays no other stream
                    await run_in_threadpool(interpreter.hear, speech, word)
                await send_news(is_end=False)
            if message.end:
                async with turn:
                    await run_in_threadpool(interpreter.finish, [speech])
                await send_news(is_end=True)


async def _receive(socket: WebSocket, kind: type[Q], seconds: float) -> Q:
    try:
        message = await asyncio.wait_for(socket.receive(), seconds)
    except TimeoutError:
        raise UserError(f"No message came for {seconds} seconds.") from None
    if message["type"] == "websocket.disconnect":
        raise WebSocketDisconnect
    return read_message(message.get("text") or message.get("bytes") or "", kind)
