import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from safetensors.torch import save

from m2scale.artifacts.model_folder import read_tensors, write_tensors
from m2scale.artifacts.safetensors_file import serialize
from m2scale.errors import DamagedFileError
from m2scale.storage import stored_file


@settings(max_examples=50, derandomize=True, deadline=None)
@given(st.dictionaries(st.text("ab.1_", min_size=1), st.lists(st.integers(0, 3), max_size=3)), st.text("0af "))
def test_tensors_are_serialized_to_the_librarys_bytes(shapes, note):
    """Merging compares modules by their files' hashes, so the bytes must be those that earlier releases wrote."""
    tensors = {name: torch.randn(shape) for name, shape in shapes.items()}
    assert b"".join(serialize(tensors, {"vocabulary": note})) == save(tensors, {"vocabulary": note})


def test_a_large_file_is_linked_and_a_damaged_one_is_not(tmp_path, monkeypatch):
    first, small, large = (str(tmp_path / name) for name in ("first", "small", "large"))
    file = write_tensors(first, "modules/a", {"weight": torch.ones(100)})
    file.copy_file(first, small)
    monkeypatch.setattr(stored_file, "_LINKED_BYTES", 400)
    for _ in range(2):
        file.copy_file(first, large)
        assert read_tensors(large, file)["weight"].sum() == 100
    file.copy_file(first, str(tmp_path / "linked"))
    assert (tmp_path / "linked" / file.name).samefile(tmp_path / "first" / file.name)
    assert not (tmp_path / "small" / file.name).samefile(tmp_path / "first" / file.name)
    (tmp_path / "small" / file.name).write_bytes(b"x" * 500)
    with pytest.raises(DamagedFileError, match="does not match its hash"):
        file.copy_file(small, str(tmp_path / "other"))
    with pytest.raises(DamagedFileError, match="does not match its hash"):
        read_tensors(small, file)
