"""Files named by a local path or a URI."""

# ruff: noqa: F401

from m2scale.storage.cache import cache_folder, local_copy
from m2scale.storage.files import (
    copy,
    digest,
    exists,
    file_digest,
    glob,
    is_partial,
    link,
    local_folder,
    names_in,
    open_read,
    open_write,
    read_bytes,
    read_json,
    read_versioned,
    remove,
    remove_if_empty,
    require_empty,
    size,
    stamp,
    write_bytes,
    write_json,
)
from m2scale.storage.locations import (
    HUGGING_FACE,
    SQLITE,
    absolute,
    absolute_database,
    file_name,
    is_mlflow_uri,
    is_remote,
    is_web,
    join,
    model_name,
    parent,
)
