"""A run's real training sentences, decoded from its prepared data for back-translation."""

from collections.abc import Iterator

from data_tools.corpora.sources import Source
from m2scale import storage
from m2scale.data.prepared import Manifest, Shard, row_index, token_column
from m2scale.data.views import is_real_pair, languages_of, view_name
from m2scale.errors import UserError


def write_training_text(run_dir: str, language: str, out: str, via: str | None = None) -> Source:
    """With `via`, a second file has each sentence's real translation into it, or a blank line where there is none."""
    manifest = Manifest.load(run_dir)
    if manifest is None or language not in manifest.vocabularies:
        raise UserError(f"The model is not beside its prepared {language} data. Give the text as {language}=FILE.")
    pairs = [view for view in manifest.train if is_real_pair(view) and language in languages_of(view)]
    views = [language] if language in manifest.train else pairs
    shards = [shard for view in views for shard in manifest.train[view]]
    files = {language: storage.join(out, f"training.{language}")}
    if via and via != language and view_name(language, via) in manifest.train:
        files[via] = storage.join(out, f"training.{language}.{via}")
    for code, location in files.items():
        with storage.open_write(location) as file:
            file.writelines(f"{line}\n".encode() for line in _lines(manifest, shards, language, code))
    return Source("text", tuple(files.values()), tuple(files))


def _lines(manifest: Manifest, shards: list[Shard], language: str, side: str) -> Iterator[str]:
    """A line in `side` for each row of the shards. It is blank unless cleaning kept the two together."""
    holders = shards if side == language else manifest.train[view_name(language, side)]
    vocabulary = manifest.vocabulary(side)
    for shard in shards:
        texts: dict[int, str] = {}
        for holder in (holder for holder in holders if holder.columns[language] == shard.columns[language]):
            offsets, tokens = token_column(manifest.store, holder.columns[side])
            for row in row_index(manifest.store, holder.index):
                texts[row] = vocabulary.decode(tokens[offsets[row] : offsets[row + 1]].tolist())
        yield from (texts.get(row, "") for row in sorted(row_index(manifest.store, shard.index)))
