"""Export to Argos Translate, which LibreTranslate runs: a zip file around each direction's CTranslate2 model."""

import json
import tempfile
import zipfile
from collections.abc import Sequence
from pathlib import Path

from sentencepiece import sentencepiece_model_pb2 as proto

from m2scale import storage
from m2scale.artifacts.model_folder import ModelFolder
from m2scale.errors import UserError
from m2scale.export.ct2.folder import PROMPT, checked_prompts, folder_name, write_direction
from m2scale.export.ct2.vocabulary import add_controls
from m2scale.languages.codes import language_name
from m2scale.languages.direction import Direction

_ARGOS_VERSION = "1.11.0"


def package_name(direction: Direction) -> str:
    return f"{folder_name(direction)}.argosmodel"


def export_packages(model: ModelFolder, directions: Sequence[Direction], precision: str, out: str) -> None:
    storage.require_empty(out)
    prompts = checked_prompts(model, directions)
    if any(prompt.source_suffix or len(prompt.target_prefix) > 1 for prompt in prompts.values()):
        raise UserError("Argos Translate cannot add this model's language codes. Use --format ctranslate2.")
    for direction, prompt in prompts.items():
        with tempfile.TemporaryDirectory() as staging:
            package = Path(staging, f"translate-{direction.source}_{direction.target}")
            write_direction(model, direction, prompt, precision, str(package / "model"))
            _arrange(package, direction)
            with storage.open_write(storage.join(out, package_name(direction))) as file:
                _zip(package, zipfile.ZipFile(file, "w"))


def _arrange(package: Path, direction: Direction) -> None:
    """Turns the files beside the CTranslate2 model in PACKAGE/model into those that Argos Translate reads."""
    files = [package / "model" / name for name in (PROMPT, "source.spm", "target.spm")]
    prompt, source, target = (file.read_bytes() for file in files)
    for file in files:
        file.unlink()
    if (card := package / "model/MODEL.md").exists():
        card.rename(package / "README.md")
    prefix = "".join(json.loads(prompt)["target_prefix"])
    (package / "sentencepiece.model").write_bytes(_for_both_sides(source, target, prefix))
    metadata = {"package_version": "1.0", "argos_version": _ARGOS_VERSION, "target_prefix": prefix}
    for side, code in zip(("from", "to"), direction, strict=True):
        metadata |= {f"{side}_code": code, f"{side}_name": language_name(code)}
    (package / "metadata.json").write_text(json.dumps(metadata, indent=1))


def _for_both_sides(source: bytes, target: bytes, prefix: str) -> bytes:
    """A package has one SentencePiece model. The source's decodes pieces that it lacks as they are spelt.

    That is right for all of the target's pieces but its bytes and its language code, so those are added.
    """
    model, other = map(proto.ModelProto.FromString, (source, target))
    add_controls(model, [prefix] if prefix else [])
    if other.trainer_spec.byte_fallback and not model.trainer_spec.byte_fallback:
        model.trainer_spec.byte_fallback = True
        model.pieces.extend(each for each in other.pieces if each.type == each.BYTE)
    return model.SerializeToString()


def _zip(package: Path, archive: zipfile.ZipFile) -> None:
    with archive:
        for path in sorted(package.rglob("*")):
            archive.write(path, path.relative_to(package.parent))
