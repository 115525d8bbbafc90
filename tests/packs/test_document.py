"""The document packs' cache, and the context that prepared rows get."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from m2scale import Translator, UserError
from m2scale.artifacts.run_config import load_extension_config
from m2scale.config import schema
from m2scale.model.context import Context
from m2scale.model.keys import ModuleKey
from m2scale.model.specs import spec_for
from m2scale.packs.document import encoders as documents
from m2scale.training.loader import BatchLoader
from tests.support.packs import pack_config_file
from tests.support.runs import make_plan
from tests.support.stored import FORMAT_2


@given(st.lists(st.tuples(st.integers(0, 2), st.integers(4, 9)), max_size=20))
def test_the_cache_keeps_the_newest_tokens_once_each(written):
    owners, tokens = np.array(written, np.int64).reshape(-1, 2).T
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(documents, "CACHE_SLOTS", 3)
        slots, sizes = documents.slots_of(owners, tokens, 3)
    kept = {pair: slot for pair, slot in zip(written, slots, strict=True) if slot >= 0}
    assert sorted(kept.values()) == list(range(sizes.sum()))
    for owner in range(3):
        newest = list(dict.fromkeys(token for own, token in reversed(written) if own == owner))[:3]
        assert {token for own, token in kept if own == owner} == set(newest)


def test_context_stays_in_its_document_and_is_never_test_text(model, tmp_path):
    lines = ["cat sees dog", "fox sees dog", "king sees dog", "cat sees dog", "wolf sees dog", "goat sees dog"]
    for name, own in (("en", lines), ("qab", lines), ("ids", "aaaaab"), ("test", lines[2:3])):
        (tmp_path / name).write_text("\n".join(own))
    data = {
        "train": [{"files": {"en": "en", "qab": "qab"}, "documents": "ids"}],
        "test": [{"files": {"en": "test", "qab": "test"}}],
    }
    plan = make_plan(
        load_extension_config(model, pack_config_file(tmp_path, "two-pass", 1, data), ["tasks.denoise=none"])
    )
    decode, seen = plan.manifest.vocabulary("en").decode, {}
    for step in range(6):
        (batch,), (again,) = (BatchLoader(plan, [0]).batches(step).values() for _ in range(2))
        assert {name: own.rows() for name, own in batch.extras.items()} == {
            n: own.rows() for n, own in again.extras.items()
        }
        sides = [
            batch.source,
            *(Context(None, "en", "qab", batch.source, batch.extras).column(f"source@{n}") for n in (-2, -1, 1)),
        ]
        for own, *others in zip(
            *([decode(row).partition(" ")[0] for row in side.rows()] for side in sides), strict=True
        ):
            seen[own] = others
    assert seen == {"cat": ["", "", "fox"], "fox": ["", "cat", ""], "wolf": ["", "cat", ""], "goat": ["", "", ""]}


def test_a_pivot_is_refused_as_such_and_not_for_its_language():
    with pytest.raises(UserError, match="cannot have a pivot"):
        Translator.load(FORMAT_2 / "packs").translate_documents([["cat"]], "en", "qab", decoder="cache", via="qaa")


def test_a_pack_reads_a_language_that_came_later():
    model_config = schema.Model.model_validate({"pack": {"name": "x", "kind": "cascaded", "base_tokens": {"en": 12}}})
    assert spec_for(ModuleKey("embedding", "fr"), model_config, {"fr": 9}).parameters == 9 * model_config.width
