"""This machine's copies of remote files."""

import os
import tempfile
from pathlib import Path

from m2scale.errors import UserError
from m2scale.storage.downloads import download_once
from m2scale.storage.files import copy, digest
from m2scale.storage.locations import absolute, is_remote, is_web


def cache_folder() -> Path:
    """This machine's folder for downloads and compiled kernels: $M2SCALE_CACHE, or one in the temporary folder."""
    folder = Path(os.environ.get("M2SCALE_CACHE") or Path(tempfile.gettempdir(), f"m2scale-{os.getuid()}"))
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    if folder.stat().st_uid != os.getuid():  # code is loaded from it
        raise UserError(f"The cache folder {folder} belongs to another user. Set M2SCALE_CACHE to one of your own.")
    return folder


def local_copy(location: str, version: str = "") -> str:
    """A path that can be memory-mapped. A remote file is fetched once per machine and `version`."""
    if not is_remote(location):
        return absolute(location)
    cached = cache_folder() / "files" / digest(f"{location} {version}".encode())
    if is_web(location):
        download_once(location, cached)
    elif not cached.exists():
        copy(location, str(cached))
    return str(cached)
