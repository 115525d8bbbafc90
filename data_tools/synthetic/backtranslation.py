"""One shard of a back-translation: generate, filter, and write a file for each direction."""

from collections import Counter
from itertools import compress, pairwise

import pyarrow as pa
from sacrebleu.metrics import CHRF

from data_tools.corpora.synthetic import SCHEMA
from data_tools.prepare.measures import normalized_text
from data_tools.prepare.parts import text_column
from data_tools.prepare.store import Result, Store
from data_tools.synthetic.omissions import rows_that_lost_a_sentence
from m2scale.artifacts.model_folder import ModelFolder
from m2scale.artifacts.pretrained import Pretrained
from m2scale.config import schema
from m2scale.config.schema import Filters, Generation
from m2scale.errors import UserError
from m2scale.inference.generate import GeneratingModel, generate
from m2scale.inference.options import require_generation, search_for
from m2scale.inference.teacher import Rejected, Teacher
from m2scale.languages.direction import Direction
from m2scale.languages.length import letters
from m2scale.text.numbers import lost_spans
from m2scale.text.pipeline import Translation
from m2scale.text.spans import has_words


class Recipe(schema.Section):
    """The settings that decide a job's rows, besides its input. A job resumes only with the same ones."""

    model: str  # its digest
    precision: str
    directions: list[Direction]
    forward: bool
    generation: Generation
    filters: Filters

    def targets_for(self, language: str) -> dict[str, str]:
        """For real text in this language: each language to generate, and the direction that it will train."""
        real, written = (0, 1) if self.forward else (1, 0)
        return {pair[written]: str(pair) for pair in self.directions if pair[real] == language}


def recipe_for(
    model: ModelFolder | Pretrained, directions: list[Direction], forward: bool, settings: schema.SyntheticData
) -> Recipe:
    """Builds a job's recipe. Raises UserError if the model lacks a direction or a method that the settings need."""
    generation, via = settings.generation, settings.generation.via
    if generation.decoder:
        if not isinstance(model, ModelFolder):
            raise UserError(f"{model.location} is a teacher, which has no decoders to choose from.")
        model = model.view(decoder=generation.decoder)
        pack = model.index.packs[generation.decoder].settings
        if "beam" not in generation.model_fields_set:
            generation = generation.model_copy(update={"beam": search_for(pack, None).beam})
        require_generation(pack, generation)
    for real, written in (pair if forward else pair.reverse for pair in directions):
        steps = list(pairwise(dict.fromkeys([real, via or real, written])))
        for step in steps + [(written, real)] * (settings.filters.min_round_trip is not None):
            model.require_direction(Direction(*step))
    fields = {"precision": settings.precision, "generation": generation, "filters": settings.filters}
    return Recipe.model_validate({"model": model.digest, "directions": directions, "forward": forward} | fields)


def choose_directions(
    model: ModelFolder | Pretrained, given: list[Direction], real: set[str], forward: bool
) -> list[Direction]:
    """The directions to train: those given, or the zero-shot ones. `real` has the input files' languages, if any."""
    (side, role), pairs = (0, "source") if forward else (1, "target"), given
    if isinstance(model, ModelFolder):
        zero_shot = model.index.coverage.zero_shot_directions()
        pairs = given or [pair for pair in zero_shot if pair[side] in real or not real]
        for code in sorted(real):
            model.require_language(code)
    if real and (unfed := [pair for pair in pairs if pair[side] not in real]):
        raise UserError(f"'{unfed[0]}' must be a direction whose {role} is the language of an input file.")
    if unused := real - {pair[side] for pair in pairs}:
        raise UserError(
            f"No direction has {min(unused)} as its {role}. Name some with --directions, or leave its file out."
        )
    if not pairs:
        raise UserError("The model has no zero-shot direction. Name some with --directions.")
    return sorted(set(pairs))


def translate_shard(
    store: Store, model: GeneratingModel, recipe: Recipe, part: str, language: str, origin: str
) -> Result:
    """Translates and filters one part of the input. For each direction, a line counts as kept or under a filter."""
    if isinstance(model, Teacher) and model.digest != recipe.model:  # each worker loads it by name, and at its own time
        raise UserError(
            "A worker found other files for the teacher than the job began with. Put the earlier ones back."
        )
    table, via = store.table(part), recipe.generation.via
    texts, lines = normalized_text(store, part, language), table["line"].to_pylist()
    pivots = normalized_text(store, part, via) if via and text_column(via) in table.column_names else [""] * len(texts)
    sizes, limit = model.token_counts(texts, language), model.max_tokens
    unfit = [
        "blank" if size == 0 else "too_long" if size > limit else "" if has_words(text) else "no_words"
        for size, text in zip(sizes, texts, strict=True)
    ]
    fit = [not reason for reason in unfit]
    real, lines, pivots = list(compress(texts, fit)), list(compress(lines, fit)), list(compress(pivots, fit))
    keys, directions = [f"{line} {text}" for line, text in zip(lines, real, strict=True)], recipe.targets_for(language)
    real_side, generated_side = ("source", "target") if recipe.forward else ("target", "source")
    provenance = {"origin": origin, "model": recipe.model}
    shards, counts = {}, {}
    for other, made in generate(model, real, keys, language, list(directions), recipe.generation, pivots).items():
        reasons = _drop_reasons(model, recipe, Direction(language, other), real, made, keys)
        kept = [
            {real_side: text, generated_side: each.text, "line": line, "score": each.score} | provenance
            for text, each, line, reason in zip(real, made, lines, reasons, strict=True)
            if not reason
        ]
        counts[directions[other]] = Counter(reason or "kept" for reason in reasons) + Counter(filter(None, unfit))
        if kept:
            batch = pa.RecordBatch.from_pylist(kept, SCHEMA)
            shards[directions[other]] = store.put_table("shards", dict(zip(SCHEMA.names, batch.columns, strict=True)))
    return {"files": list(shards.values()), "shards": shards, "counts": counts}


def _drop_reasons(
    model: GeneratingModel, recipe: Recipe, pair: Direction, real: list[str], made: list[Translation], keys: list[str]
) -> list[str]:
    """For each row, the name of the first filter that drops it, or an empty string."""
    reasons = [_failed_filter(text, each, pair, recipe.filters) for text, each in zip(real, made, strict=True)]
    greedy = Generation(method="greedy", via=recipe.generation.via, decoder=recipe.generation.decoder)

    def translate(texts: list[str]) -> list[str]:
        return [each.text for each in generate(model, texts, texts, pair.source, [pair.target], greedy)[pair.target]]

    passed = ["" if reason else each.text for reason, each in zip(reasons, made, strict=True)]
    for row in rows_that_lost_a_sentence(real, passed, pair, translate):
        reasons[row] = "lost_sentence"
    if (min_chrf := recipe.filters.min_round_trip) is not None:
        outputs = [each.text for each in made]
        back = generate(model, outputs, keys, pair.target, [pair.source], Generation(method="greedy"))
        for row, returned in enumerate(back[pair.source]):
            if not reasons[row] and CHRF().sentence_score(returned.text, [real[row]]).score < min_chrf:
                reasons[row] = "round_trip"
    return reasons


def _failed_filter(real: str, made: Translation, pair: Direction, filters: Filters) -> str:
    """Of the filters that need no model, the first that drops this translation of `real`, or an empty string."""
    if isinstance(made.text, Rejected):
        return made.text.reason
    lengths = letters(real) + 10, letters(made.text) + 10
    faults = {
        "empty": not made.text,
        "copy": made.text == real,
        "repetition": _repeats(made.text) > max(2, 2 * _repeats(real)),
        "ratio": max(lengths) / min(lengths) > filters.max_ratio,
        "lost_span": bool(lost_spans(real, made.text, *pair)),
        "score": filters.min_score is not None and made.score < filters.min_score,
    }
    return next((name for name, found in faults.items() if found), "")


def _repeats(text: str) -> int:
    """How often the commonest pair of words occurs."""
    return max(Counter(pairwise(text.split())).values(), default=0)
