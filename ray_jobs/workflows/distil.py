"""Teachers translate a config's monolingual text, and the pairs join its corpora as if they were real."""

import logging
from collections import defaultdict

from data_tools.corpora import synthetic
from data_tools.corpora.listing import list_sources
from m2scale import storage
from m2scale.config import Config, schema
from m2scale.errors import UserError
from m2scale.languages.direction import Direction

log = logging.getLogger(__name__)


def with_teacher_corpora(config: Config) -> Config:
    """The config that trains the student. Its new files exist once `run_teachers` has run."""
    taught = [
        schema.Corpus(file=storage.join(folder, synthetic.export_name(pair, synthetic.AS_CORPUS)), languages=list(pair))
        for folder, (_, pairs) in _lessons(config).items()
        for pair in pairs
    ]
    data = config.data.model_copy(update={"train": [*config.data.train, *taught]})
    return config.model_copy(update={"data": data, "distil": schema.Distil()})


def run_teachers(config: Config) -> Config:
    """Each teacher's work is a back-translation job, and resumes like one."""
    if not config.distil.teachers:
        return config
    from data_tools.synthetic.backtranslation import recipe_for  # these load PyTorch
    from m2scale.artifacts.pretrained import open_model
    from ray_jobs.workflows.backtranslate import Backtranslation, backtranslate_job

    monolingual, jobs = [each.source for each in list_sources(config, "train") if len(each.source.languages) == 1], []
    for split in ("valid", "test"):
        list_sources(config, split)  # a missing file shows before the long work
    for folder, (name, pairs) in _lessons(config).items():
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


def _lessons(config: Config) -> dict[str, tuple[str, list[Direction]]]:
    """By the folder of its output, each teacher and its directions."""
    by_teacher = defaultdict(list)
    for direction, name in sorted(config.distil.teachers.items()):
        by_teacher[name].append(Direction.parse(direction))
    return {storage.join(config.run_dir, "teachers", ".".join(own[0])): (name, own) for name, own in by_teacher.items()}
