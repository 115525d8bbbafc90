"""Packs that learn a teacher's translations from one shared folder."""

import pytest

from data_tools.prepare.pipeline import Preparation
from data_tools.toy_languages import generate
from m2scale import UserError
from m2scale.artifacts.run_config import load_extension_config
from ray_jobs.workflows.distil import run_teachers
from tests.support.packs import pack_config_file
from tests.support.runs import make_config

pytestmark = pytest.mark.integration


def test_only_the_first_pack_has_the_text_translated_and_none_calls_it_unused(fluent_model, tmp_path):
    (tmp_path / "mono.en").write_text("\n".join(generate(200, seed=5)["en"]))
    data = {"train": [{"files": {"en": str(tmp_path / "mono.en")}}], "valid": []}

    def prepared(kind):
        (folder := tmp_path / kind).mkdir()
        shared = "distil.teachers.en:qab=self", f"distil.folder={tmp_path}/teachers", "tasks.denoise=none"
        config = load_extension_config(fluent_model, pack_config_file(folder, kind, 1, data), shared)
        manifest = (preparation := Preparation(run_teachers(config))).run()
        assert not [warning for warning in preparation.warnings if "no task uses" in warning]
        return manifest.train, [file.stat().st_mtime_ns for file in tmp_path.glob("teachers/en.qab/finished/*")]

    (rows, written), second = prepared("causal"), prepared("reversed")
    assert len(written) == 1
    assert sum(shard.rows for shard in rows["en:qab"]) > 150
    assert second == (rows, written)


def test_a_run_with_no_starting_model_cannot_be_its_own_teacher(tmp_path):
    with pytest.raises(UserError, match="this run has none"):
        run_teachers(make_config(tmp_path, "distil.teachers.en:qab=self"))
