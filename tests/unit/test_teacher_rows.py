"""A teacher's row is kept only if it is whole, and only if the job's own weights wrote it."""

import shutil

import pytest
from safetensors.torch import load_file, save_file

from data_tools.corpora.sources import Source
from data_tools.prepare.parts import split_source
from data_tools.prepare.store import Store
from data_tools.synthetic.backtranslation import recipe_for, translate_shard
from m2scale import UserError
from m2scale.artifacts.pretrained import Pretrained
from m2scale.config.schema import Generation, SyntheticData
from m2scale.inference.teacher import Teacher
from m2scale.languages.direction import Direction
from ray_jobs.workflows.backtranslate import Backtranslation, _shards
from tests.support.teachers import write_teacher, write_trained_teacher

pytestmark = pytest.mark.integration

# A source, what the teacher has learnt to write for it, and the row's fate.
ROWS = [
    ("Eat. Go.", "Iss. Geh.", "kept"),
    ("Go. Eat.", "Geh und iss.", "kept"),
    ("Go.", "Geh.", "kept"),
    ("Eat.", "Iss.", "kept"),
    ("Eat. Eat.", "Iss.", "lost_sentence"),
    ("Go on. Eat.", "Geh weiter.", "lost_sentence"),
    ("Go on.", "Geh weiter.", "kept"),
    ("It's late.", "Es ist spät.", "kept"),
    ("Mr Dvořak is here.", "Herr Dvoak ist hier.", "unknown_character"),
    ("The street.", "Die Straße.", "unknown_character"),
    ("Is the weather nice?", "What would the weather be there?", "wrong_language"),
]


@pytest.fixture(scope="module")
def teacher(tmp_path_factory):
    return write_trained_teacher(tmp_path_factory.mktemp("teacher"), [row[:2] for row in ROWS], 1000, unknown="řß")


def source_of(folder, lines):
    (folder / "mono.en").write_text("".join(f"{line}\n" for line in lines))
    return Source("text", (str(folder / "mono.en"),), ("en",))


def recipe_of(name, target="de", **generation):
    settings = SyntheticData(generation=Generation(**generation))
    return recipe_for(Pretrained(name), [Direction("en", target)], True, settings)


def taught(name, recipe, folder, lines):
    """The counts, and the rows that were kept."""
    store = Store(str(folder / "out"))
    (part,) = split_source(store, source_of(folder, lines), [])["files"]
    result = translate_shard(store, Teacher(Pretrained(name), "cpu", "fp32"), recipe, part, "en", "mono")
    (counts,) = result["counts"].values()
    return counts, [(row["source"], row["target"]) for file in result["files"] for row in store.table(file).to_pylist()]


@pytest.mark.parametrize("method", ["greedy", "beam"])
@pytest.mark.parametrize(("source", "target", "fate"), ROWS, ids=[row[2] for row in ROWS])
def test_a_row_that_lost_something_is_dropped_and_counted(teacher, tmp_path, method, source, target, fate):
    counts, rows = taught(teacher, recipe_of(teacher, method=method), tmp_path, [source])
    assert (counts, rows) == ({fate: 1}, [(source, target)] * (fate == "kept"))


@pytest.mark.parametrize("method", ["greedy", "beam"])
def test_a_row_that_runs_into_the_length_limit_is_dropped_and_counted(tmp_path, method):
    rambler = write_teacher("t5", tmp_path / "random")
    assert taught(rambler, recipe_of(rambler, method=method), tmp_path, ["old dog"]) == ({"truncated": 1}, [])


def test_a_teacher_gets_plain_quotes_if_it_lacks_curly_ones(teacher, tmp_path):
    assert taught(teacher, recipe_of(teacher), tmp_path, ["It’s late."])[1] == [("It’s late.", "Es ist spät.")]


def test_a_rejected_pivot_keeps_its_reason(teacher, tmp_path):
    shutil.copytree(teacher[3:], folder := tmp_path / "pivoting")
    config = (folder / "config.json").read_text()
    (folder / "config.json").write_text(config.replace("translation_en_to_fr", "translation_de_to_fr"))
    recipe = recipe_of(name := f"hf:{folder}", "fr", via="de")
    assert taught(name, recipe, tmp_path, ["The street."]) == ({"unknown_character": 1}, [])


def test_evaluation_sees_what_the_teacher_really_writes(teacher):
    found = Teacher(Pretrained(teacher), "cpu", "fp32").translate(["The street."], "en", ["de"], beam=1)
    assert found == {"de": ["Die Strae."]}


def changed_copy(teacher, folder, change):
    shutil.copytree(teacher[3:], folder, dirs_exist_ok=True)
    weights = load_file(file := folder / "model.safetensors")
    save_file(dict(change(*each) for each in weights.items()), file, {"format": "pt"})
    return f"hf:{folder}"


def test_a_checkpoint_whose_weights_have_other_names_is_refused(teacher, tmp_path):
    name = changed_copy(teacher, tmp_path, lambda key, value: (f"_orig_mod.{key}", value))
    with pytest.raises(UserError, match=r"lacks the weights .* such as _orig_mod\."):
        Teacher(Pretrained(name), "cpu", "fp32")


def test_a_checkpoint_without_its_tokenizer_is_refused(teacher, tmp_path):
    for file in ("config.json", "model.safetensors"):
        shutil.copy(f"{teacher[3:]}/{file}", tmp_path)
    with pytest.raises(UserError, match="has no vocabulary"):
        Pretrained(f"hf:{tmp_path}")


def test_a_worker_refuses_other_weights_than_its_job_began_with(teacher, tmp_path):
    recipe = recipe_of(changed_copy(teacher, tmp_path / "teacher", lambda key, value: (key, value)))
    name = changed_copy(teacher, tmp_path / "teacher", lambda key, value: (key, value * 1.01))
    with pytest.raises(UserError, match="other files for the teacher"):
        taught(name, recipe, tmp_path, ["It's late."])


def test_a_job_does_not_resume_with_other_weights(teacher, tmp_path):
    sources = [source_of(tmp_path, ["It's late."])]

    def begin(scale):
        name = changed_copy(teacher, tmp_path / "teacher", lambda key, value: (key, value * scale))
        return _shards(Backtranslation(name, recipe_of(name), str(tmp_path / "out"), "cpu"), sources)

    (shard,) = begin(1)
    (tmp_path / "out/finished").mkdir()
    (tmp_path / "out/finished" / shard["name"]).write_text("{}")
    assert begin(1) == [shard]
    with pytest.raises(UserError, match="begun with another model"):
        begin(1.01)
