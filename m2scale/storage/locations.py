"""A location is a local path or a URI. Nothing here touches a file."""

import os
import re
from urllib.parse import urlsplit

SQLITE = "sqlite:///"
HUGGING_FACE = "hf:"
URI = re.compile(r"([a-z][a-z0-9]+://[^/]*)/?(.*)", re.DOTALL)


def is_remote(location: str) -> bool:
    return bool(URI.match(location)) and not location.startswith("file://")


def is_mlflow_uri(location: str) -> bool:
    return location.startswith(("models:/", "runs:/"))


def is_web(location: str) -> bool:
    return location.startswith(("https://", "http://"))


def absolute(location: str, start: str = ".") -> str:
    """The absolute form of a location, with relative paths resolved against the folder `start`."""
    if is_remote(location):
        return location.rstrip("/")
    path = os.path.expanduser(location.removeprefix("file://"))
    if is_remote(start) and not os.path.isabs(path):
        return start if path == "." else join(start, path.removeprefix("./"))
    return os.path.abspath(os.path.join(start, path))


def absolute_database(uri: str, start: str = ".") -> str:
    """A SQLite URI with an absolute path. The folder that it gains is escaped, or %41 there would be read as A."""
    if not uri.startswith(SQLITE):
        return uri
    return SQLITE + absolute(uri.removeprefix(SQLITE), absolute(start).replace("%", "%25").replace("?", "%3F"))


def model_name(name: str, start: str = ".") -> str:
    """A model's name with any local path made absolute, so that another process can open it."""
    if name.startswith(HUGGING_FACE):
        folder = absolute(name.removeprefix(HUGGING_FACE), start)
        return HUGGING_FACE + folder if os.path.isdir(folder) else name
    return name if is_mlflow_uri(name) else absolute(name, start)


def join(folder: str, *names: str) -> str:
    return "/".join([folder.rstrip("/"), *names])


def parent(location: str) -> str:
    return location.rpartition("/")[0] or "/"


def file_name(location: str) -> str:
    """A location's last segment, without a web address's query."""
    return (urlsplit(location).path if is_web(location) else location).rpartition("/")[2]
