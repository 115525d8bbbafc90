"""Sequence-level distillation: teachers translate monolingual text, and the pairs join the config's corpora."""

import logging
from collections import defaultdict

from data_tools.corpora import synthetic
from data_tools.corpora.listing import ListedSource, list_sources
from m2scale import storage
from m2scale.config import Config, schema
from m2scale.config.synthetic import STARTING_MODEL
from m2scale.errors import UserError
from m2scale.languages.direction import Direction

log = logging.getLogger(__name__)


def with_teacher_corpora(config: Config) -> Config:
    """The config that trains the student. Its new files exist once `run_teachers` has run."""
    corpora = [
        schema.Corpus(file=storage.join(folder, synthetic.export_name(pair, synthetic.AS_CORPUS)), languages=list(pair))
        for folder, (_, pairs) in _teacher_jobs(config).items()
        for pair in pairs
    ]
    # A pack that writes one language has no other use for the text that is translated.
    spent = {each.corpus for each in _monolingual(config)} if config.model.pack_target else set()
    given = [corpus for number, corpus in enumerate(config.data.train) if number not in spent]
    data = config.data.model_copy(update={"train": [*given, *corpora]})
    return config.model_copy(update={"data": data, "distil": schema.Distil()})


def run_teachers(config: Config) -> Config:
    """Run each teacher as a resumable back-translation job. Returns the config that trains the student."""
    if not _teacher_jobs(config):
        return config
    from data_tools.synthetic.backtranslation import recipe_for  # these load PyTorch
    from m2scale.artifacts.pretrained import open_model
    from ray_jobs.workflows.backtranslate import Backtranslation, backtranslate_job

    monolingual, jobs = [each.source for each in list_sources(config, "train") if len(each.source.languages) == 1], []
    for split in ("valid", "test"):
        list_sources(config, split)  # a missing file shows before the long work
    for folder, (name, pairs) in _teacher_jobs(config).items():
        wanted = {pair.source for pair in pairs}
        sources = [source for source in monolingual if source.languages[0] in wanted]
        if missing := wanted - {source.languages[0] for source in sources}:
            raise UserError(f"distil.teachers translates from {min(missing)}, but no corpus has that language alone.")
        teacher = open_model(name, config.tracking.uri)
        recipe = recipe_for(teacher, pairs, True, config.distil)
        jobs.append((Backtranslation(teacher.location, recipe, folder, config.cluster.device), sources))
    for work, sources in jobs:
        log.info("%s writes %s.", work.model, ", ".join(map(str, work.recipe.directions)))
        result = backtranslate_job(work, sources, config.cluster)
        if empty := [name for name, rows in result["directions"].items() if not rows]:
            raise UserError(
                f"All that {work.model} wrote for {empty[0]} was dropped: {dict(result['dropped'][empty[0]])}."
            )
        synthetic.export(work.out, synthetic.AS_CORPUS)
    return with_teacher_corpora(config)


def _monolingual(config: Config) -> list[ListedSource]:
    """The text in single languages that a pack with a `target` is to learn the translations of."""
    sources, target = list_sources(config, "train", must_exist=False), config.model.pack_target
    others = {each.corpus for each in sources if len(each.source.languages) > 1 or target in each.source.languages}
    return [each for each in sources if each.corpus not in others]


def _own_teachers(config: Config) -> dict[str, str]:
    """A pack that writes one language learns from the model that it is added to."""
    if not ((target := config.model.pack_target) and (model := config.train.init_from)):
        return {}
    return {f"{each.source.languages[0]}:{target}": model for each in _monolingual(config)}


def _teacher_jobs(config: Config) -> dict[str, tuple[str, list[Direction]]]:
    """Each teacher and its directions, by the folder of its output."""
    by_teacher = defaultdict(list)
    for direction, name in sorted((_own_teachers(config) | config.distil.teachers).items()):
        if not (teacher := config.train.init_from if name == STARTING_MODEL else name):
            raise UserError(f"The teacher '{name}' is the model that a run starts from, and this run has none.")
        by_teacher[teacher].append(Direction.parse(direction))
    root = config.distil.folder or storage.join(config.run_dir, "teachers")
    return {storage.join(root, ".".join(pairs[0])): (name, pairs) for name, pairs in by_teacher.items()}
