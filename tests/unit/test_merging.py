import json
import shutil

import pytest

from m2scale.artifacts.model_folder import ModelFolder, read_tensors, write_tensors


def test_a_model_can_be_cut_down_and_joined_again(cli, model, tmp_path):
    for code in ("qaa", "qab"):
        assert cli("merge", model, "--languages", f"en,{code}", "--out", tmp_path / code)[0] == 0
    assert json.loads(cli("info", tmp_path / "qab", "--json")[1])["supervised"] == ["en:qab", "qab:en"]
    assert cli("merge", tmp_path / "qab", tmp_path / "qaa", "--out", tmp_path / "both")[0] == 0
    assert ModelFolder(str(tmp_path / "both")).index == ModelFolder(model).index
    assert "is not empty" in cli("merge", model, "--out", tmp_path / "both")[2]


@pytest.mark.parametrize(
    ("module", "message"),
    [("bridge", "another bridge"), ("decoder.en", "another bridge or hub"), ("encoder.qab", "--prefer qab")],
)
def test_merge_refuses_another_base_and_two_versions_of_a_language(cli, model, tmp_path, module, message):
    other = str(shutil.copytree(model, tmp_path / "other"))
    index = ModelFolder(other).index
    weights = read_tensors(other, index.modules[module])
    index.modules[module] = write_tensors(
        other, f"modules/{module}", {name: tensor * 2 for name, tensor in weights.items()}
    )
    index.publish(other)
    status, _, err = cli("merge", model, other, "--out", tmp_path / "out")
    assert status == 2
    assert message in err
    if module == "encoder.qab":
        assert cli("merge", model, other, "--out", tmp_path / "out", "--prefer", f"qab={other}")[0] == 0
        assert ModelFolder(str(tmp_path / "out")).index.modules == index.modules
