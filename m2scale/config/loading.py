"""From a YAML file and `key=value` overrides to a checked Config with absolute paths."""

from collections.abc import Iterator, Sequence
from typing import Any, TypeVar, get_args

from pydantic import ValidationError
from ruamel.yaml import YAML, YAMLError
from ruamel.yaml.composer import MaxDepthExceededError

import ds_configs
from m2scale import storage
from m2scale.config.presets import Tree, with_defaults
from m2scale.config.schema import Config, Model, Section
from m2scale.config.synthetic import STARTING_MODEL
from m2scale.errors import UserError, suggestion

MAX_CONFIG_BYTES = 4 << 20
MAX_CONFIG_DEPTH = 20
MAX_CONFIG_VALUES = 1_000_000  # counted with YAML aliases expanded

S = TypeVar("S", bound=Section)

_PATH_KEYS = ("run_dir", "data.root", "data.prepared", "train.init_from", "cluster.deepspeed", "distil.folder")
_MODEL_KEYS = ("train.init_from", "backtranslate.teacher", "model.pack.encoder", "data.clean.encoder")


def load_config(
    location: str, overrides: Sequence[str] = (), model_config: Model | None = None, defaults: Tree | None = None
) -> Config:
    """Read and check a config.

    `model_config` gives the defaults of the `model` section, in place of a preset. `defaults` has the form of a config,
    and fills in the settings that the file and the overrides leave out.
    """
    tree = given_settings(location, overrides)
    given = tree.get("model") or {}
    if model_config and isinstance(given, dict) and "preset" not in given and isinstance(given.get("bridge", {}), dict):
        stored = model_config.model_dump()
        tree["model"] = stored | given | {"bridge": stored["bridge"] | given.get("bridge", {})}
    return checked(Config, with_defaults(tree, defaults), storage.absolute(location))


def given_settings(location: str, overrides: Sequence[str] = ()) -> Tree:
    """What the file and the overrides say, with absolute paths. It is not checked, and has no defaults."""
    location = storage.absolute(location)
    tree = read_tree(location)
    if isinstance(tree.get("data"), dict):
        tree["data"].setdefault("root", ".")
    tree = _with_absolute_paths(tree, "", storage.parent(location))
    for override in overrides:
        key, equals, text = override.partition("=")
        if not equals or not key:
            raise UserError(f"'{override}' is not an override. Write key=value, as in train.steps=1000.")
        is_slice = key.endswith(".lines") and not text.startswith(("'", '"'))  # in YAML, 5: is a mapping
        is_path = key in _PATH_KEYS and text != "null"
        value = text if is_slice or is_path else _parse(text, f"The override '{override}'")
        _assign(tree, key, _with_absolute_paths(value, key, "."))
    return tree


def checked(schema: type[S], tree: dict[str, Any], location: str) -> S:
    try:
        return schema.model_validate(tree)
    except ValidationError as error:
        raise UserError(f"{location}: {_explain(error, schema)}") from None


def read_tree(location: str) -> dict[str, Any]:
    try:
        with storage.open_read(location) as file:
            content = file.read(MAX_CONFIG_BYTES + 1)
    except OSError as error:
        raise UserError(f"Cannot read the config {location}: {error.strerror or error}.") from None
    if len(content) > MAX_CONFIG_BYTES:
        raise UserError(f"{location} is over {MAX_CONFIG_BYTES >> 20} MB, the limit for a config. Is it one?")
    tree = _parse(content, location)
    if not isinstance(tree, dict):
        raise UserError(f"{location} must hold settings, as in 'run_dir: runs/first'.")
    return tree


def _parse(text: str | bytes, origin: str) -> Any:
    parser = YAML(typ="safe", pure=True)
    parser.max_depth = MAX_CONFIG_DEPTH
    try:
        return _expanded(parser.load(text), iter(range(1, MAX_CONFIG_VALUES)))
    except (MaxDepthExceededError, RecursionError, OverflowError):
        raise UserError(f"{origin} nests too deeply or holds over {MAX_CONFIG_VALUES:,} values.") from None
    except (YAMLError, ValueError) as error:
        raise UserError(f"{origin} is not valid YAML in UTF-8: {error}") from None


def _expanded(value: Any, budget: Iterator[int]) -> Any:
    """A copy in which aliases share nothing, so that an override changes one place."""
    if not next(budget, 0):
        raise OverflowError
    if isinstance(value, dict):
        return {str(key): _expanded(item, budget) for key, item in value.items()}
    return [_expanded(item, budget) for item in value] if isinstance(value, list) else value


def _with_absolute_paths(value: Any, key: str, start: str) -> Any:
    if isinstance(value, dict):
        return {name: _with_absolute_paths(item, f"{key}.{name}".lstrip("."), start) for name, item in value.items()}
    if not isinstance(value, str | int) or value == "" or (key == "cluster.deepspeed" and value in ds_configs.PRESETS):
        return value
    if key in _MODEL_KEYS or (key.startswith("distil.teachers.") and value != STARTING_MODEL):
        return storage.model_name(str(value), start)
    if key in _PATH_KEYS or key.startswith("vocab.models."):
        return storage.absolute(str(value), start)
    if key == "tracking.uri":
        return storage.absolute_database(str(value), start)
    return value


def _assign(tree: Any, key: str, value: Any) -> None:
    """Set a dotted key. A number picks a list's item, and a mapping is merged into the one that is there."""
    node, names = tree, key.split(".")
    for depth, name in enumerate(names):
        index: str | int = name
        if isinstance(node, list) and name.isdecimal() and int(name) < len(node):
            index = int(name)
        elif isinstance(node, dict):
            node[name] = {} if node.get(name) is None else node[name]
        else:
            raise UserError(f"Cannot set {key}: {'.'.join(names[:depth])} has no entry '{name}'.")
        if depth < len(names) - 1:
            node = node[index]
        elif isinstance(value, dict) and isinstance(node[index], dict):
            node[index] |= value
        else:
            node[index] = value


def _explain(error: ValidationError, schema: type[Section]) -> str:
    """One message for a validation error. An unknown key comes first, since a typo also shows as a missing key."""
    problem = min(error.errors(), key=lambda item: (item["type"] != "extra_forbidden", item["type"] != "value_error"))
    path = [str(part) for part in problem["loc"] if "[" not in str(part)]
    key = ".".join(path)
    if problem["type"] == "extra_forbidden":
        return f"unknown key '{key}'. {suggestion(path[-1], _keys_under(path[:-1], schema))}"
    if problem["type"] == "missing":
        return f"'{key}' is required."
    if problem["type"] == "value_error":
        return f"{key}: {problem['msg'].removeprefix('Value error, ')}.".removeprefix(": ")
    wanted = "Input should be a mapping of settings" if problem["type"] == "model_type" else problem["msg"]
    return f"{key}: {wanted}, not {problem['input']!r:.80}."


def _keys_under(path: list[str], section: type[Section]) -> list[str]:
    for name in path:
        if field := section.model_fields.get(name):
            options = (field.annotation, *get_args(field.annotation))
            section = next(item for item in options if isinstance(item, type) and issubclass(item, Section))
    return [field.alias or name for name, field in section.model_fields.items()]
