"""The folder of prepared files. A file is named by its content and a job by its arguments, so nothing is done twice."""

import json
import logging
import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import pyarrow as pa
from pydantic_core import to_json

from m2scale import storage
from m2scale.data.prepared import FORMAT, is_intact, read_hashed_table, read_table
from m2scale.errors import UserError

log = logging.getLogger(__name__)

_KINDS = (
    *("done", "dropped", "features", "index", "lexicons", "measures"),
    *("pins", "similarities", "text", "tokens", "verdicts", "vocab"),
)

Result = dict[str, Any]  # JSON; its "files" lists what the job wrote
Job = Callable[[], Result]
Runner = Callable[[Sequence[Job]], list[Result]]
Run = Callable[[Callable[..., Result], Sequence[tuple[Any, ...]]], list[Result]]  # Store.run, with its runner


def run_in_threads(jobs: Sequence[Job]) -> list[Result]:
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        return list(pool.map(lambda job: job(), jobs))


def run_sequentially(jobs: Sequence[Job]) -> list[Result]:
    return [job() for job in jobs]


def _key(stage: Callable[..., Result], arguments: tuple[Any, ...]) -> str:
    return f"done/{stage.__name__}-{storage.digest(to_json([FORMAT, arguments]))}.json"


@dataclass(frozen=True)
class Store:
    root: str

    def put(self, kind: str, suffix: str, content: bytes) -> str:
        name = f"{kind}/{storage.digest(content)}{suffix}"
        if not storage.exists(storage.join(self.root, name)):
            storage.write_bytes(storage.join(self.root, name), content)
        return name

    def put_table(self, kind: str, columns: dict[str, Any]) -> str:
        batch, sink = pa.record_batch(columns), pa.BufferOutputStream()
        with pa.ipc.new_file(sink, batch.schema) as writer:
            writer.write_batch(batch)
        return self.put(kind, ".arrow", sink.getvalue().to_pybytes())

    def get(self, name: str) -> bytes:
        return storage.read_bytes(storage.join(self.root, name))

    def table(self, name: str) -> pa.Table:
        """Unlike training, this leaves no copy of a remote file on the machine."""
        if not storage.is_remote(self.root):
            return read_table(self.root, name)
        return read_hashed_table(storage.join(self.root, name))

    @contextmanager
    def rollback_on_user_error(self) -> Iterator[None]:
        """Deletes the files that a refused preparation added. Only for a store that no other job shares."""
        before = self._files()
        try:
            yield
        except UserError:
            for name in self._files() - before:
                storage.remove(storage.join(self.root, name))
            raise

    def _files(self) -> set[str]:
        return {f"{kind}/{name}" for kind in _KINDS for name in storage.names_in(storage.join(self.root, kind))}

    def run(self, runner: Runner, stage: Callable[..., Result], calls: Sequence[tuple[Any, ...]]) -> list[Result]:
        """stage(store, *arguments) for each call, skipping those whose result and files are already here."""
        keys = [_key(stage, arguments) for arguments in calls]
        listings: dict[str, set[str]] = {}

        def present(name: str) -> bool:
            kind, _, file = name.partition("/")
            if kind not in listings:
                listings[kind] = set(storage.names_in(storage.join(self.root, kind)))
            return file in listings[kind]

        @cache
        def usable(name: str) -> bool:
            return present(name) and self._check_or_delete(name)

        results = {key: result for key in keys if present(key) and (result := self._read_result(key))}
        results = {key: result for key, result in results.items() if all(map(usable, result["files"]))}
        missing = {key: arguments for key, arguments in zip(keys, calls, strict=True) if key not in results}
        if missing:
            jobs = [partial(self._run_and_cache, key, stage, arguments) for key, arguments in missing.items()]
            results |= zip(missing, runner(jobs), strict=True)
        return [results[key] for key in keys]

    def recall(self, stage: Callable[..., Result], arguments: tuple[Any, ...]) -> Result | None:
        """A job's cached result, or None."""
        key = _key(stage, arguments)
        return self._read_result(key) if storage.exists(storage.join(self.root, key)) else None

    def forget(self, stage: Callable[..., Result], arguments: tuple[Any, ...]) -> None:
        """Makes the next `run` do this job again."""
        storage.remove(storage.join(self.root, _key(stage, arguments)))

    def has_files(self, result: Result) -> bool:
        """Whether all the files of a job's result are still here, and undamaged."""
        names = result["files"]
        return all(storage.exists(storage.join(self.root, name)) and self._check_or_delete(name) for name in names)

    def _read_result(self, key: str) -> Result | None:
        try:
            return json.loads(self.get(key))
        except ValueError:
            return None

    def _check_or_delete(self, name: str) -> bool:
        """Whether a file is intact. A damaged one is deleted; a remote one is checked where it is downloaded."""
        location = storage.join(self.root, name)
        if storage.is_remote(self.root) or is_intact(location, name):
            return True
        log.warning("%s is damaged, so it is made again.", location)
        storage.remove(location)
        return False

    def _run_and_cache(self, key: str, stage: Callable[..., Result], arguments: tuple[Any, ...]) -> Result:
        result = stage(self, *arguments)
        storage.write_json(storage.join(self.root, key), result)
        return result
