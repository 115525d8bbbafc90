"""The folder of prepared files. A file is named by its content and a job by its arguments, so nothing is done twice."""

import json
import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from typing import Any

import pyarrow as pa
from pydantic_core import to_json

from m2scale import storage
from m2scale.data.prepared import FORMAT

Result = dict[str, Any]  # JSON; its "files" lists what the job wrote
Job = Callable[[], Result]
Runner = Callable[[Sequence[Job]], list[Result]]


def run_here(jobs: Sequence[Job]) -> list[Result]:
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        return list(pool.map(lambda job: job(), jobs))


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
        remote = storage.is_remote(self.root)
        source = pa.BufferReader(self.get(name)) if remote else pa.memory_map(storage.join(self.root, name))
        return pa.ipc.open_file(source).read_all()

    def run(self, runner: Runner, stage: Callable[..., Result], calls: Sequence[tuple[Any, ...]]) -> list[Result]:
        """stage(store, *arguments) for each call, skipping those whose result and files are already here."""
        keys = [f"done/{stage.__name__}-{storage.digest(to_json([FORMAT, arguments]))}.json" for arguments in calls]
        listings: dict[str, set[str]] = {}

        def present(name: str) -> bool:
            kind, _, file = name.partition("/")
            if kind not in listings:
                listings[kind] = set(storage.names_in(storage.join(self.root, kind)))
            return file in listings[kind]

        stored = {key: json.loads(self.get(key)) for key in keys if present(key)}
        results = {key: result for key, result in stored.items() if all(map(present, result["files"]))}
        missing = {key: arguments for key, arguments in zip(keys, calls, strict=True) if key not in results}
        if missing:
            jobs = [partial(self._run_and_note, key, stage, arguments) for key, arguments in missing.items()]
            results |= zip(missing, runner(jobs), strict=True)
        return [results[key] for key in keys]

    def _run_and_note(self, key: str, stage: Callable[..., Result], arguments: tuple[Any, ...]) -> Result:
        result = stage(self, *arguments)
        storage.write_json(storage.join(self.root, key), result)
        return result
