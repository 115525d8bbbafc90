"""Tests that run on the pretend GPU. test_pretend_gpu.py starts them, in a process of their own."""

import gc
import json
from functools import cache

import pytest
import torch
from starlette.testclient import TestClient

from m2scale import Translator, UserError
from m2scale.artifacts.run_config import load_extension_config
from m2scale.config.schema import Generation
from m2scale.inference import loaded
from m2scale.inference.generate import generate, load_for_generation
from m2scale.model.network import Network
from m2scale.parallel import optimizer
from m2scale.parallel.communicator import Communicator
from m2scale.parallel.presets import deepspeed_settings
from m2scale.serving.app import build_app
from m2scale.serving.service import Settings
from m2scale.training.loader import BatchLoader
from m2scale.training.meter import Meter
from m2scale.training.worker import Worker
from tests.packaging.test_format_2 import EXPECTED, kinds_in
from tests.support import pretend_gpu
from tests.support.media import write_speech
from tests.support.packs import pack_config_file, with_kind
from tests.support.pretend_gpu import GPU, card, memory, waits
from tests.support.runs import make_config, make_plan, run_to_end, saved_tensors
from tests.support.stored import copy_of_format_2, format_2_lines, round_fertilities_as_format_2

pretend_gpu.install()
LINES = format_2_lines("qaa")[:4]
THE_STEPS_ONE_WAIT = {"m2scale.training.worker._forward_backward": 1}


@cache
def communicator():
    return Communicator(torch.distributed.HashStore(), 0, 1, GPU, timeout=60)


def worker_for(config):
    worker = Worker(make_plan(config), deepspeed_settings(config), communicator(), "node")
    worker.batches_from = BatchLoader(worker.plan, worker.placement.slots[0]).from_step  # with no process to start
    return worker


def waits_in_a_step(worker):
    batches, meter = next(worker.batches_from(0)), Meter()
    waits.clear()
    worker.step(batches, meter)
    assert meter.losses
    return dict(waits)


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    return copy_of_format_2(tmp_path_factory.mktemp("stored"))


def test_the_pretend_gpu_catches_mixed_devices_and_waits():
    x = torch.ones(2, device="cuda")
    with pytest.raises(RuntimeError, match="both the host and the GPU"):
        x + torch.ones(2)
    with pytest.raises(TypeError):
        x.numpy()
    waits.clear()
    assert (bool(x.sum()), x.tolist(), len(x[x > 0])) == (True, [1, 1], 2)
    assert waits.total() == 3


@pytest.mark.parametrize("precision", ["bf16", "fp16"])
def test_a_run_waits_once_a_step_and_validates_and_saves(tmp_path, precision):
    (file := tmp_path / "ds.json").write_text(
        json.dumps({"fp16": {"enabled": precision == "fp16", "initial_scale_power": 4}})
    )
    settings = "train={steps: 2, precision: auto, bleu_sentences: 2}", f"cluster.deepspeed={file}"
    config = make_config(tmp_path, *settings, languages=["qaa"], pairs=60)
    assert waits_in_a_step(worker := worker_for(config)) == THE_STEPS_ONE_WAIT
    assert "valid_bleu" in run_to_end(worker)[-1].metrics
    assert saved_tensors(config.run_dir, part="optimizers")


def test_offload_lowers_the_peak(tmp_path, monkeypatch):
    monkeypatch.setattr(optimizer, "_STACK_VALUES", 2048)  # a small share of the model, as in a real one
    peaks = {}
    for preset in ("bf16", "offload"):
        settings = (
            "train={steps: 2, precision: auto, batch_tokens: 20}",
            f"cluster.deepspeed={preset}",
            "data={valid: [], hold_out: 0}",
        )
        config = make_config(tmp_path / preset, *settings, "model.decoder_layers=2", languages=["qaa"], pairs=60)
        gc.collect()
        memory.peak = before = memory.live
        run_to_end(worker_for(config))
        peaks[preset] = memory.peak - before
    assert peaks["offload"] < 0.8 * peaks["bf16"]


def test_a_step_that_overflows_is_repeated_in_smaller_pieces(tmp_path, monkeypatch):
    config = make_config(tmp_path, "train.batch_tokens=600", "model.dropout=0")
    roomy, cramped = worker_for(config), worker_for(config)
    memory.peak = memory.live
    waits_in_a_step(roomy)
    monkeypatch.setattr(card, "total_memory", memory.live + 0.8 * (memory.peak - memory.live))
    waits_in_a_step(cramped)
    assert cramped.micro_batch_tokens < 2000 < roomy.micro_batch_tokens
    assert cramped.gradient_norms() == pytest.approx(roomy.gradient_norms(), rel=1e-3)
    card.total_memory = memory.live + 1000
    with pytest.raises(UserError, match=r"Set train\.micro_batch_tokens lower"):
        waits_in_a_step(cramped)


@pytest.mark.parametrize(
    "kind", [with_kind(k, k) for k in ("domain", "causal", "masked", "synchronous", "simultaneous")]
)
def test_a_pack_for_text_waits_only_to_search(stored, tmp_path, kind):
    data = {"train": [{"files": {code: f"{stored}/text/valid.{code}" for code in ("en", "qab")}}], "hold_out": 0}
    config = load_extension_config(f"{stored}/run", pack_config_file(tmp_path, kind, 1, data))
    found = waits_in_a_step(worker_for(config))  # most of them search, to distil the model's own translations
    assert {place: count for place, count in found.items() if ".search." not in place} == THE_STEPS_ONE_WAIT


@pytest.mark.parametrize("name", [with_kind("documents", "concatenation"), with_kind("pictures", "picture-tokens")])
def test_a_pack_with_context_trains_without_waiting(stored, name):
    config = load_extension_config(f"{stored}/run", f"{stored}/{name}.yaml")
    assert waits_in_a_step(worker_for(config)) == THE_STEPS_ONE_WAIT


@pytest.mark.needs_kind("speech")
def test_a_speech_pack_trains(stored, tmp_path):
    write_speech(tmp_path, "train", 6, seed=3)
    data = {"train": [{"file": "train.tsv", "languages": ["en-speech", "en"]}], "hold_out": 0}
    file = pack_config_file(tmp_path, "speech", 1, data, name="en-speech", layers=1, transcript="en")
    assert waits_in_a_step(worker_for(load_extension_config(f"{stored}/run", file, ["tasks.directions=hub"])))


@pytest.mark.parametrize("name", [with_kind(name, *kinds_in(case)) for name, case in EXPECTED.items()])
def test_each_model_and_pack_translates_as_on_a_cpu(stored, name, monkeypatch):
    case = EXPECTED[name]
    if "fertility" in kinds_in(case):
        round_fertilities_as_format_2(monkeypatch)
    options = case["options"] | ({"pictures": [f"{stored}/text/pictures/0.png"]} if case["pictures"] else {})
    translator, lines = Translator.load(stored / case["model"], "cuda", "fp32"), format_2_lines(case["source"])[:1]
    ((found,),) = translator.candidates(lines, case["source"], ["qab"], beam=1, **options)["qab"]
    assert [found.text, found.score] == pytest.approx(case["greedy"][0], abs=2e-3)


@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_scores_that_are_not_finite_stop_a_translation_with_the_cause(stored, monkeypatch, device):
    def overflowing(*args):
        memories = encode(*args)
        memories[0].states.fill_(torch.inf)
        return memories

    encode = Network.encode
    monkeypatch.setattr(Network, "encode", overflowing)
    translator = Translator.load(stored / "run", device, "fp32")
    with pytest.raises(UserError, match=r"not finite.*fp16"):
        translator.translate(LINES, "qaa", "qab")
    for method in ("beam", "nucleus"):
        with pytest.raises(UserError, match=r"not finite.*fp16"):
            generate(translator.router.model, LINES, LINES, "qaa", ["qab"], Generation(method=method))


def test_serving(stored):
    expected = Translator.load(stored / "run", "cpu").translate(LINES, "qaa", "qab")
    with TestClient(
        build_app(Translator.load(stored / "run", "cuda", "fp32"), Settings(None, None, 10**6, 8))
    ) as client:
        reply = client.post("/translate", json={"q": LINES, "source": "qaa", "target": "qab"})
    assert reply.json()["translatedText"] == expected


@pytest.mark.parametrize("method", ["beam", "nucleus"])
def test_back_translating(stored, method):
    models = [load_for_generation(f"{stored}/run", device, "fp32") for device in ("cuda", "cpu")]
    found = [generate(model, LINES, LINES, "qaa", ["qab"], Generation(method=method))["qab"] for model in models]
    assert [each.text for each in found[0]] == [each.text for each in found[1]]


def test_a_search_fits_the_free_memory_or_goes_on_in_halves(stored, monkeypatch):
    translator, lines = (
        Translator.load(stored / "run", "cuda", "fp32"),
        (stored / "text/train.en-qaa.qaa").read_text().splitlines()[:60],
    )
    translator.translate(lines[:1], "qaa", "qab", beam=1)
    memory.peak = memory.live
    expected = translator.translate(lines, "qaa", "qab", beam=1)
    monkeypatch.setattr(card, "total_memory", memory.live + int(0.7 * (memory.peak - memory.live)))
    memory.peak = memory.live
    assert translator.translate(lines, "qaa", "qab", beam=1) == expected
    assert memory.peak <= card.total_memory
    monkeypatch.setattr(loaded, "free_bytes", lambda _: 1 << 30)  # as if another program took it meanwhile
    assert translator.translate(lines, "qaa", "qab", beam=1) == expected
    assert memory.peak > card.total_memory
    card.total_memory = memory.live + 100
    with pytest.raises(UserError, match="too little free memory"):
        translator.translate(lines, "qaa", "qab", beam=1)


def test_a_card_that_this_pytorch_has_no_kernels_for_is_refused(stored, monkeypatch):
    monkeypatch.setattr(card, "capability", (7, 0))
    with pytest.raises(UserError, match="whl/cu126"):
        Translator.load(stored / "run", "cuda")
