"""Preparation, stage by stage: split, measure, judge, train vocabularies, encode, index."""

import logging
from collections import Counter, defaultdict
from contextlib import nullcontext, suppress
from functools import cached_property, partial
from itertools import combinations

from data_tools.corpora.listing import ListedSource, coverage_of, list_sources, mixed_scripts
from data_tools.corpora.opus import OpusSource
from data_tools.corpora.sources import BLANK_LINES
from data_tools.corpora.synthetic import AS_CORPUS
from data_tools.prepare import shards
from data_tools.prepare.cleaning import Verdict, judge
from data_tools.prepare.features import extract_features, unversioned_features
from data_tools.prepare.held_out_sample import HeldOutSample
from data_tools.prepare.lexicon import induce_lexicon
from data_tools.prepare.measures import measure
from data_tools.prepare.misalignment import misalignment_warnings
from data_tools.prepare.parts import FEATURED_PART_ROWS, format_1_split, media_changed, split_source
from data_tools.prepare.progress import Part
from data_tools.prepare.sentence_encoder import DEFAULT_ENCODER, SentenceEncoder, require_library
from data_tools.prepare.similarity import SimilarityFilter
from data_tools.prepare.store import Runner, Store, run_in_threads, run_sequentially
from data_tools.prepare.vocabulary import Text
from data_tools.prepare.vocabulary_choice import choose_vocabularies, with_vocabulary_size
from m2scale.artifacts.checkpoint import Checkpoint, Checkpoints
from m2scale.artifacts.run_config import starting_model
from m2scale.config import Config, schema
from m2scale.config.pack import PICTURE
from m2scale.data.prepared import Manifest, Shard, VocabularyEntry, settings_digest, store_of
from m2scale.data.views import is_real_pair, languages_of, synthetic_view, view_name
from m2scale.errors import UserError, suggestion
from m2scale.languages.identify import require_identifiable
from m2scale.media.features import FeatureKind

log = logging.getLogger(__name__)

_WORTH_ANNOUNCING_BYTES = 1 << 20  # less is read in a moment
_VALIDATION_RULES = schema.Cleaning(max_ratio=None, duplicates=False, overlap=False)
_LATER_RULES = {"max_tokens": 0, "min_similarity": None, "encoder": None}  # left out, a change to them redoes less


class Preparation:
    """Prepares a config's data. Creating one finds the files, and so fails at once if any is missing.

    If the config leaves vocab.size to be chosen, `config` has it once the preparation has run.
    """

    def __init__(self, config: Config) -> None:
        self.config, self.store = config, Store(store_of(config))
        training = list_sources(config, "train")
        self.coverage = coverage_of(config, training)
        self.sources = training + list_sources(config, "valid") + list_sources(config, "test")
        self._views = {view_name(*pair) for pair in self.coverage.directions} | set(self.coverage.denoised)
        self._views |= {synthetic_view(*pair) for pair in self.coverage.synthetic}
        self._pack = pack = config.model.pack
        self._featured, self._languages = pack and pack.feature_column, set(self.coverage.languages)
        if pack and pack.is_source and pack.distil:  # the text model writes what no corpus has
            self._languages |= set(pack.base_tokens)
        self.parts: list[Part] = []
        self.warnings: list[str] = []
        if config.data.clean.wrong_language:
            require_identifiable(sorted(self._languages - {self._featured}))
        if config.data.clean.min_similarity:
            require_library()

    @cached_property
    def _inherited_languages(self) -> set[str]:
        return set(starting_model(self.config).languages if self.config.train.init_from else ())

    @cached_property
    def input_bytes(self) -> int:
        return sum(listed.source.size for listed in self.sources)

    def run(self, runner: Runner = run_in_threads, feature_runner: Runner = run_sequentially) -> Manifest:
        """Run all the stages. The run's manifest is replaced only if the data still fits its checkpoint."""
        self._runner, self._feature_runner, self._run = runner, feature_runner, partial(self.store.run, runner)
        checkpoint = Checkpoints(self.config.run_dir).newest()
        with self.store.rollback_on_user_error() if checkpoint and not self.config.data.prepared else nullcontext():
            manifest = self._with_stored_media(checkpoint) or self._stages()
            if checkpoint and checkpoint.data != manifest.fingerprints() and any(self._format_1_splits):
                manifest = self._stages(as_format_1=True)
            if checkpoint:
                checkpoint.require_same_data(self.config, manifest)
        manifest.save(self.config)
        return manifest

    def _with_stored_media(self, checkpoint: Checkpoint | None) -> Manifest | None:
        """The manifest from the stored copies of the media and their features, if it fits the checkpoint."""
        if checkpoint and self._featured:
            with suppress(UserError):  # the ordinary preparation follows, and says what is wrong
                if (manifest := self._stages(stored_media=True)).fingerprints() == checkpoint.data:
                    return manifest
        return None

    def _stages(self, as_format_1: bool = False, stored_media: bool = False) -> Manifest:
        self.parts, self.warnings = [], []
        if (size := self.input_bytes) > _WORTH_ANNOUNCING_BYTES:
            log.info("Reading %s MB of corpora.", f"{size >> 20:,}")
        self._split(as_format_1, stored_media)
        self.warnings += mixed_scripts(self.sources)
        log.info("Cleaning the corpora.")
        self._measure(self.parts)
        self._judge("train", self.config.data.clean.model_copy(update=_LATER_RULES))
        self.warnings += misalignment_warnings(self.of("train"), self.store, self._runner)
        if threshold := self.config.data.clean.min_similarity:
            self._drop_unrelated(threshold)
        self._hold_out()
        self._judge("valid", _VALIDATION_RULES)
        log.info("Making the vocabularies.")
        vocabularies = self._make_vocabularies()
        log.info("Encoding the text.")
        self._encode(vocabularies, stored_media)
        train, valid = self._index("train"), self._index("valid")
        if view := max(sorted(self._views - set(train)), key=len, default=None):
            dropped = (Counter[str](part.indexed["dropped"]) for part in self._parts_with(view))
            raise self._nothing_left(view, sum(dropped, Counter()))
        shards_of_parts = (shard for part in self.of("train") for shard in part.indexed.get("shards", {}).values())
        if self.config.model.context_offsets and not any(shard["with_context"] for shard in shards_of_parts):
            raise UserError(
                "No row of data.train follows another of its document. Give the corpora 'documents': "
                f"a file with each line's id, or {BLANK_LINES}."
            )
        return Manifest(
            store=self.store.root,
            settings=settings_digest(self.config),
            coverage=self.coverage,
            vocabularies=vocabularies,
            train=train,
            valid=valid,
            lexicons=self._induce_lexicons() if self.config.tasks.monolingual == "unsupervised" else {},
            chosen_vocab_size=self.config.vocab.size if "vocab.size" in self.config.automatic.chosen else None,
        )

    def of(self, split: str) -> list[Part]:
        return [part for part in self.parts if part.listed.split == split]

    def _parts_with(self, view: str) -> list[Part]:
        return [part for part in self.of("train") if set(languages_of(view)) <= set(part.languages)]

    def _views_of(self, listed: ListedSource) -> list[str]:
        """The pairs that the source serves, and the denoised languages that it has in none of them."""
        if listed.source.format == "synthetic":
            return [synthetic_view(*listed.source.languages)]
        languages = sorted(listed.source.natural_languages)
        pairs = [pair for pair in combinations(languages, 2) if view_name(*pair) in self._views]
        is_wanted_alone = listed.split == "train" or (listed.split == "valid" and not self.coverage.directions)
        unpaired = set(languages).difference(*pairs) if is_wanted_alone else set()
        return [view_name(*pair) for pair in pairs] + sorted(unpaired & self._views)

    def _split(self, as_format_1: bool, stored_media: bool) -> None:
        """Split the sources into parts, in this process, since the cluster may not see the user's files."""
        calls: list[tuple] = [(listed.source, listed.source.stamps) for listed in self.sources]
        if self._pack and self._pack.kind == "pretrained":
            calls = [(*call, FEATURED_PART_ROWS) if self._featured in call[0].languages else call for call in calls]
        for call in calls if self._featured and not stored_media else ():
            if (result := self.store.recall(split_source, call)) and media_changed(call[0], result):
                self.store.forget(split_source, call)
        results = self.store.run(run_in_threads, split_source, calls)
        for source in (listed.source for listed in self.sources if isinstance(listed.source, OpusSource)):
            source.record_version(self.store.root)
        self._format_1_splits = [format_1_split(self.store, *call[:2]) for call in calls]
        for listed, now, earlier in zip(self.sources, results, self._format_1_splits, strict=True):
            result = earlier if as_format_1 and earlier else now
            key, views = f"data.{listed.split}.{listed.corpus}", self._views_of(listed)
            used = {code for view in views for code in languages_of(view)}
            languages = sorted(used if listed.split == "train" else self._languages & set(listed.source.languages))
            if languages and self._featured == PICTURE == listed.source.media:
                languages.append(PICTURE)
            if listed.source.voices and listed.source.media in ("", PICTURE):
                raise UserError(f"{key}: 'voices' is for a corpus that has the language of a pack of kind speech.")
            if listed.source.voices:
                self.warnings.append(f"{key}: its speech is synthetic. A model needs real recordings to hear people.")
            if not result["files"]:
                self.warnings.append(f"{key}: {listed.source.files[0]} has no rows.")
            expected = set() if listed.split == "train" else self._inherited_languages  # they are scored afterwards
            if len(listed.source.languages) == 1:
                expected = expected | self._teacher_sources
            if unused := sorted(set(listed.source.languages) - set(languages) - expected):
                hint = "" if unused[0] in self._languages else f" {suggestion(unused[0], self._languages)}"
                self.warnings.append(f"{key}: no task uses its {', '.join(unused)} text.{hint}")
            self.parts += [Part(listed, text, views, languages) for text in result["files"] if languages]

    @cached_property
    def _teacher_sources(self) -> set[str]:
        """The languages whose monolingual text a teacher has translated into other corpora."""
        sources = (listed.source for listed in self.sources)
        return {source.languages[0] for source in sources if source.files[0].endswith(AS_CORPUS)}

    def _measure(self, parts: list[Part]) -> None:
        sides = [(part, code) for part in parts for code in part.languages]
        identify = self.config.data.clean.wrong_language
        checked = {code for _, code in sides if identify and code != self._featured}
        calls = [(part.text, code, code in checked and part.listed.split == "train") for part, code in sides]
        for (part, code), result in zip(sides, self._run(measure, calls), strict=True):
            part.measures[code] = result["files"][0]

    def _judge(self, split: str, rules: schema.Cleaning) -> None:
        by_view, held_out = defaultdict(list), defaultdict(list)
        for part in self.of(split):
            for view in part.views:
                by_view[view].append(part)
        if rules.overlap:
            for part in self.of("valid") + self.of("test"):
                for code, file in part.measures.items():
                    held_out[code].append(file)
        if self.config.model.pack_kind.medium == "speech":  # the length of a file's name says nothing
            rules = rules.model_copy(update={"max_ratio": None})
        calls = [
            ([part.measures_of(view) for part in parts], [held_out[code] for code in languages_of(view)], rules)
            for view, parts in by_view.items()
        ]
        for (view, parts), result in zip(by_view.items(), self._run(judge, calls), strict=True):
            for part, file in zip(parts, result["files"], strict=True):
                part.verdicts[view] = file
            if split == "train" and is_real_pair(view) and not result["verdicts"].get(Verdict.kept.name):
                raise self._nothing_left(view, Counter(result["verdicts"]))
        covered = {name for view in by_view for name in (view, *languages_of(view))}
        if split == "train" and (bare := self._views - covered):
            raise self._nothing_left(max(sorted(bare), key=len), Counter())

    def _drop_unrelated(self, threshold: float) -> None:
        name = self.config.data.clean.encoder or DEFAULT_ENCODER
        device = "cpu" if self.config.cluster.device == "cpu" else "auto"  # a driver may have no GPU
        encoder = SentenceEncoder.pinned(name, self.store.root, device)
        similarity = SimilarityFilter(encoder, threshold, self.store, self.of("train"))
        similarity.run(self._runner, self._feature_runner)
        self.warnings += similarity.warnings()
        for view, verdicts in similarity.verdicts().items():
            if not verdicts[Verdict.kept.name]:
                raise self._nothing_left(view, verdicts)

    def _hold_out(self) -> None:
        """Move a sample of each pair that has no validation text out of training, and into validation."""
        validated = {view for part in self.of("valid") for view in part.views}
        views = set(filter(is_real_pair, self._views)) - validated
        sample = HeldOutSample(self.of("train"), views, self.config.data.hold_out, self.coverage.hubs, self._run)
        parts = sample.parts(corpus=len(self.config.data.valid))
        self._measure(parts)
        if warning := sample.remove_from_training(parts):
            self.warnings.append(warning)
        else:
            self.parts += parts

    def _nothing_left(self, view: str, dropped: Counter[str]) -> UserError:
        reasons = ", ".join(f"{count:,} {reason}" for reason, count in dropped.most_common())
        cause = f"all were dropped ({reasons}). Check the files, and data.clean" if dropped else "its files are empty"
        return UserError(f"data.train has no rows for {view.replace(':', '-')}: {cause}.")

    def _make_vocabularies(self) -> dict[str, VocabularyEntry]:
        languages = sorted(self._languages - {self._featured})
        self.config = with_vocabulary_size(self.config, self.coverage, self.of("train"), self._run)
        texts = [text for text in self._texts() if text[1] in languages]
        return choose_vocabularies(self.config, languages, texts, self.store, self._runner, self.warnings)

    def _texts(self) -> list[Text]:
        return [text for part in self.of("train") for text in part.texts()]

    def _induce_lexicons(self) -> dict[str, str]:
        pairs, texts = self.coverage.hub_pairs(), self._texts()
        calls = [tuple([text for text in texts if text[1] == code] for code in pair) for pair in pairs]
        log.info("Inducing the lexicons.")
        results = self._run(induce_lexicon, calls)
        return {view_name(*pair): result["files"][0] for pair, result in zip(pairs, results, strict=True)}

    def _encode(self, vocabularies: dict[str, VocabularyEntry], stored_media: bool) -> None:
        parts = self.of("train") + self.of("valid")
        sides = [(part, code) for part in parts if part.views for code in part.languages if code != self._featured]
        calls = [(part.text, code, vocabularies[code].file) for part, code in sides]
        for (part, code), result in zip(sides, self._run(shards.encode, calls), strict=True):
            part.encoded[code] = result
        if self._pack and self._featured:
            parts = [part for part in parts if part.views and self._featured in part.languages]
            kind = FeatureKind.of(self._pack)
            jobs = [(part.text, self._featured, kind, part.listed.source.voices) for part in parts]
            log.info("Making the features of %s.", self._featured)
            stored = unversioned_features(self.store, jobs) if stored_media else None
            results = stored or self.store.run(self._feature_runner, extract_features, jobs)
            for part, result in zip(parts, results, strict=True):
                part.encoded[self._featured] = result

    def _index(self, split: str) -> dict[str, list[Shard]]:
        parts, limit = [part for part in self.of(split) if part.views], self.config.data.clean.max_tokens
        denoised = set(self.coverage.denoised) if split == "train" else set()
        last = (limit, True) if self.config.model.context_offsets else (limit,)
        calls = [
            (p.text, p.listed.source.files[0], p.columns(), p.verdicts, sorted(denoised & p.real_languages), *last)
            for p in parts
        ]
        by_view = defaultdict(list)
        for part, result in zip(parts, self._run(shards.index, calls), strict=True):
            part.indexed, columns = result, part.columns()
            for view, shard in result["shards"].items():
                view_columns = {code: columns[code] for code in (*languages_of(view), PICTURE) if code in columns}
                by_view[view].append(Shard(corpus=part.listed.corpus, columns=view_columns, **shard))
        return dict(sorted(by_view.items()))
