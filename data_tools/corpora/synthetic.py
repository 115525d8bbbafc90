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


def export(folder: str, file_format: str) -> None:
    """One file for each direction beside the shards: TSV with a header of languages, or Parquet with every column."""
    for (source, target), files in read_index(folder).items():
        with storage.open_write(storage.join(folder, f"{source}.{target}.{file_format}")) as file:
            tables: Iterable[Any] = map(read_hashed_table, files)
            if file_format == "parquet":
                with parquet.ParquetWriter(file, SCHEMA) as writer:
                    for table in tables:
                        writer.write_table(table)
            else:
                file.write(f"{source}\t{target}\n".encode())
                for table in tables:  # the text is normalised, so it has no tab or line break
                    file.writelines(f"{row['source']}\t{row['target']}\n".encode() for row in table.to_pylist())
