"""The folder that back-translation writes: Arrow shards by direction, and synthetic.json, which is written last."""

from collections.abc import Iterable
from typing import Any

import pyarrow as pa
import pyarrow.parquet as parquet

from m2scale import storage
from m2scale.data.prepared import read_hashed_table
from m2scale.languages.direction import Direction

FORMAT = 1
INDEX = "synthetic.json"
AS_CORPUS = "pairs.parquet"  # a column for each language, and no other
EXPORTS = ("tsv", "parquet", AS_CORPUS)
SCHEMA = pa.schema(
    [
        ("source", pa.string()),
        ("target", pa.string()),
        ("origin", pa.string()),  # the file that the real side came from
        ("line", pa.int64()),
        ("score", pa.float32()),  # the mean log-probability of the generated tokens
        ("model", pa.string()),
    ]
)


def read_index(folder: str) -> dict[Direction, tuple[str, ...]]:
    """Each direction's shards; nothing if this is not a finished back-translation."""
    if storage.is_web(folder) or storage.exists(folder) or not storage.exists(storage.join(folder, INDEX)):
        return {}
    shards: dict[str, list[str]] = storage.read_versioned(storage.join(folder, INDEX), FORMAT)["shards"]
    return {
        Direction.parse(name): tuple(storage.join(folder, file) for file in files)
        for name, files in shards.items()
        if files
    }


def export_name(pair: Direction, kind: str) -> str:
    return f"{pair.source}.{pair.target}.{kind}"


def export(folder: str, kind: str) -> None:
    """One file for each direction, beside the shards."""
    for pair, files in read_index(folder).items():
        with storage.open_write(storage.join(folder, export_name(pair, kind))) as file:
            tables: Iterable[Any] = map(read_hashed_table, files)
            if kind == "tsv":
                file.write(f"{pair.source}\t{pair.target}\n".encode())
                for table in tables:  # the text is normalised, so it has no tab or line break
                    file.writelines(f"{row['source']}\t{row['target']}\n".encode() for row in table.to_pylist())
                continue
            schema = pa.schema([(code, pa.string()) for code in pair]) if kind == AS_CORPUS else SCHEMA
            with parquet.ParquetWriter(file, schema) as writer:
                for table in tables:
                    writer.write_table(pa.table(table.columns[: len(schema)], schema=schema))
