"""Files at web addresses."""

import http.client
import io
import urllib.request
from typing import IO, Any

from m2scale.errors import UserError

_TIMEOUT_SECONDS = 60


class Download(io.RawIOBase):
    """A response that raises if it is truncated. urllib takes an early close for the end of the file."""

    def __init__(self, reply: http.client.HTTPResponse) -> None:
        self._reply = reply

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        try:
            count = self._reply.readinto(buffer)
        except http.client.HTTPException as error:
            raise ConnectionError(f"the download broke off ({error!r})") from None
        if not count and self._reply.length:
            raise ConnectionError(f"the download ended {self._reply.length:,} bytes early")
        return count

    def close(self) -> None:
        self._reply.close()
        super().close()


def open_url(location: str, headers: dict[str, str] | None = None) -> http.client.HTTPResponse:
    return urllib.request.urlopen(urllib.request.Request(location, headers=headers or {}), timeout=_TIMEOUT_SECONDS)


def download(location: str) -> IO[bytes]:
    return io.BufferedReader(Download(open_url(location)), 1 << 16)


def web_stamp(location: str) -> str | None:
    """A URL's size, ETag and date, or None for a 404. It uses GET, since a signed URL allows one method only."""
    try:
        with open_url(location) as reply:
            return " ".join(reply.headers.get(name, "") for name in ("Content-Length", "ETag", "Last-Modified"))
    except (OSError, http.client.HTTPException) as error:
        if getattr(error, "code", None) == 404:
            return None
        raise UserError(f"Cannot reach {location}: {error}. Check the address, or use a local copy.") from None
