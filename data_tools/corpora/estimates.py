"""How much text some corpora have, and which settings a run on them will choose, without preparing them."""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from itertools import combinations, islice
from typing import NamedTuple

from data_tools.corpora import archives
from data_tools.corpora.lines import DECOMPRESSORS, content_name
from data_tools.corpora.listing import ListedSource
from data_tools.corpora.opus import OpusSource
from data_tools.corpora.readers import read_rows
from data_tools.corpora.sources import Source
from m2scale.artifacts.run_config import trains_a_vocabulary
from m2scale.config import Config
from m2scale.config.automatic import with_choices
from m2scale.data.prepared import BUCKET_LENGTHS, Manifest, Shard, VocabularyEntry
from m2scale.data.views import languages_of, synthetic_view, view_name
from m2scale.errors import UserError
from m2scale.languages.coverage import Coverage
from m2scale.languages.length import letters
from m2scale.parallel.sizing import choose_settings, mean_tokens, vocabulary_size

_SAMPLED_ROWS = 20_000
_LETTERS_PER_TOKEN, _LETTERS_PER_WORD = 4, 5.5
_LETTERS_PER_BYTE = {False: 0.9, True: 2.5}  # by whether the file is compressed
_TMX_TEXT_SHARE = 0.5
_PADDING = 1.2  # a row takes the room of its longer side, rounded up to a bucket


class CorpusSize(NamedTuple):
    languages: tuple[str, ...]
    rows: int
    tokens: int  # of one side, with each row's end token


def estimated_tokens(letter_count: float, rows: int) -> float:
    """Those of some rows, with their end tokens, before there is a vocabulary."""
    return letter_count / _LETTERS_PER_TOKEN + rows


def measure(source: Source) -> CorpusSize:
    """Counted in a small corpus, and estimated from the first rows and the file sizes of a large one."""
    if isinstance(source, OpusSource) and (listed := _listed_size(source)):
        return listed
    source, sample = source.downloaded(), []
    with suppress(UserError):  # the user needs the config to mend it, by `encoding` or `columns`; `prepare` names it
        for row in islice(read_rows(source), _SAMPLED_ROWS):
            sample.append(row)
    total, scale = sum(letters(text) for row in sample for text in row.texts), 1.0
    if len(sample) == _SAMPLED_ROWS and total:
        endings = (content_name(file).rpartition(".")[2] for file in source.files)
        dense = (source.format == "parquet" or ending in DECOMPRESSORS for ending in endings)
        sizes = map(archives.size, source.files)
        estimate = sum(size * _LETTERS_PER_BYTE[each] for size, each in zip(sizes, dense, strict=True))
        scale = max(1, estimate * (_TMX_TEXT_SHARE if source.format == "tmx" else 1) / total)
    tokens = estimated_tokens(total / len(source.languages), len(sample))
    return CorpusSize(source.languages, round(scale * len(sample)), round(scale * tokens))


def _listed_size(source: OpusSource) -> CorpusSize | None:
    """From the counts that OPUS lists, if it has them, which spares the download."""
    pairs, words = source.entry.alignment_pairs, max(source.entry.source_tokens, source.entry.target_tokens)
    if not (pairs and words):
        return None
    rows = len(range(pairs)[source.line_slice])
    return CorpusSize(source.languages, rows, round(estimated_tokens(_LETTERS_PER_WORD * words * rows / pairs, rows)))


def estimate_settings(
    config: Config, coverage: Coverage, corpora: Sequence[tuple[ListedSource, CorpusSize]], has_gpu: bool
) -> Config:
    """The config, with the settings that it leaves out chosen for training corpora of these sizes."""
    shards = defaultdict(list)
    for listed, size in corpora:
        languages, rows, tokens = listed.source.natural_languages, max(1, size.rows), max(1, size.tokens)
        views = [*languages, *(view_name(*pair) for pair in combinations(languages, 2))]
        bucket = int(BUCKET_LENGTHS[:-1].searchsorted(_PADDING * tokens / rows))
        for view in [synthetic_view(*languages)] if listed.source.format == "synthetic" else views:
            sides, buckets = dict.fromkeys(languages_of(view), max(0, tokens - rows)), [*[0] * bucket, rows]
            shards[view].append(Shard(corpus=listed.corpus, index="", buckets=buckets, columns={}, tokens=sides))
    pack = config.model.pack
    entry = VocabularyEntry(file="", digest="", size=config.vocab.size)  # the rules do not depend on it
    vocabularies = dict.fromkeys([*coverage.languages, *(pack.base_tokens if pack else ())], entry)
    valid = shards if config.data.hold_out else {}
    manifest = Manifest(settings="", coverage=coverage, vocabularies=vocabularies, train=shards, valid=valid)
    if trains_a_vocabulary(config, coverage):
        config = with_choices(config, {"vocab.size": vocabulary_size(mean_tokens(config, manifest), config.model)})
    return choose_settings(config, manifest, has_gpu)
