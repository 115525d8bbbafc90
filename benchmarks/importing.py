"""Checks `m2scale import` at sizes that the tests cannot afford.

python -m benchmarks.importing learnt FOLDER tiny stand-ins that have trained for seconds: logits and greedy output
python -m benchmarks.importing bart          real weights: facebook/bart-large-cnn's logits, from token ids
python -m benchmarks.importing size FOLDER   random weights in M2M-100 418M's shape: peak memory and decoding speed
"""

import json
import resource
import subprocess
import sys
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers as hf
from huggingface_hub import hf_hub_download
from sentencepiece import SentencePieceProcessor
from sentencepiece import sentencepiece_model_pb2 as proto

from data_tools.toy_languages import generate
from m2scale.artifacts.model_folder import ModelFolder, write_tensors, write_vocabulary
from m2scale.artifacts.model_index import StoredPack
from m2scale.artifacts.pretrained import Pretrained
from m2scale.config import schema
from m2scale.config.pack import Pack
from m2scale.data.sentences import Sentences
from m2scale.data.vocabulary import END, SPECIAL_TOKENS
from m2scale.importing.folder import import_model
from m2scale.importing.weights import architecture_of, modules_of, sizes_of
from m2scale.inference.loaded import LoadedModel
from m2scale.kernels import prepacked
from m2scale.languages.direction import Direction
from m2scale.model.keys import decoding_modules, key_of
from m2scale.model.network import Network
from m2scale.model.specs import build_module
from m2scale.search.beam import Search, length_limits
from tests.support.teachers import write_teacher

_SENTENCES, _TOKENS = 16, 16
_COMPARED = 100  # tokens of an output, since a stand-in may never end


def learnt(folder: Path, families: Sequence[str] = ("m2m-100", "nllb", "mbart-50", "marian")) -> None:
    """Each family learns a generated language, which stands in for German."""
    training, lines = generate(16 * 200, seed=0), generate(500, seed=1)["en"]
    for family in families:
        model = Pretrained(name := write_teacher(family, folder / family))
        network, tokenizer, prompt = (
            model.load_weights(torch.float32),
            model.tokenizer,
            model.prompt(Direction("en", "de")),
        )
        if prompt.codes:
            tokenizer.src_lang, tokenizer.tgt_lang = prompt.codes
        optimizer, losses = torch.optim.Adam(network.parameters(), 0.01), []
        for first in range(0, len(training["en"]), 16):
            sources, targets = (training[code][first : first + 16] for code in ("en", "qaa"))
            batch = tokenizer(sources, text_target=targets, padding=True, return_tensors="pt")
            batch["labels"][batch["labels"] == tokenizer.pad_token_id] = -100
            (loss := network(**batch).loss).backward()
            optimizer.step()
            optimizer.zero_grad()
            losses.append(loss.item())
        network.save_pretrained(folder / family)
        network = model.load_weights(torch.float32)  # as saved, since Marian's positions train but are left out
        import_model(name, str(folder / f"{family}-imported"), ["en", "de"])
        ours = LoadedModel(ModelFolder(str(folder / f"{family}-imported")), "cpu", "fp32", 2)
        equal, difference = _agreement(ours, network, tokenizer, prompt.token, lines)
        print(
            f"{family}: loss {losses[0]:.1f} to {losses[-1]:.1f}, {equal} of 500 equal, logits within {difference:.1e}"
        )


@torch.inference_mode()
def _agreement(
    ours: LoadedModel, network: Any, tokenizer: Any, code: int | None, lines: list[str]
) -> tuple[int, float]:
    """How many greedy outputs equal those of a plain generate(), and the largest difference of logits along ours."""
    vocabulary = ours.vocabulary("de")
    ids = np.array([0] * SPECIAL_TOKENS + tokenizer.convert_tokens_to_ids(vocabulary.spellings[SPECIAL_TOKENS:]))
    rows, batch = list(map(ours.vocabulary("en").encode, lines)), tokenizer(lines, padding=True, return_tensors="pt")
    outputs = [best.tokens[:_COMPARED] for (best,) in ours.search(rows, "en", ["de"], Search(beam=1))[0]]
    found, end = (
        network.generate(**batch, forced_bos_token_id=code, max_new_tokens=_COMPARED + 2),
        tokenizer.eos_token_id,
    )
    limits, equal = np.minimum(length_limits(Sentences.of(rows)), _COMPARED), 0
    for own, other, limit in zip(outputs, found[:, 2 if code else 1 :].tolist(), limits, strict=True):
        equal += ids[own].tolist() == other[: [*other, end].index(end)][:limit]
    prefix, model = found[0, : 2 if code else 1].tolist(), ours.network("en", "de")
    fed = Sentences.of([[*prefix, *ids[own]] for own in outputs]).grid(tokenizer.pad_token_id)
    theirs = network(**batch, decoder_input_ids=torch.from_numpy(fed)).logits[:, len(prefix) - 1 :]
    states = model.loss("de", Sentences.of(outputs), model.encode(["en"], [Sentences.of(rows)])[0]).states
    logits = model.target_embeddings("de").logits(states.real_states())
    differences = logits - theirs[states.layout.row_ids(), states.layout.positions()][:, ids]
    return equal, float(differences[:, SPECIAL_TOKENS:].abs().max())


@torch.inference_mode()
def bart() -> None:
    """BART is no translation model, so only the mapping of its weights is used. Its end token has the id of ours."""
    original = hf.AutoModelForSeq2SeqLM.from_pretrained("facebook/bart-large-cnn").eval()
    source, target = np.random.default_rng(0).integers(4, 50000, (2, 24)).tolist()
    ids = {"input_ids": torch.tensor([[0, *source, 2]]), "decoder_input_ids": torch.tensor([[2, 0, *target]])}
    expected, state, config = original(**ids).logits[0, 1:], dict(original.state_dict()), original.config
    architecture = architecture_of(config, state, "BART")
    languages = {code: {"before_source": [0], "after_source": [2], "before_target": [2, 0]} for code in ("a", "b")}
    imported = architecture | {"source": "", "revision": "", "licence": None, "languages": languages}
    settings = {"tie_output": True, "bridge": {"kind": "none"}, "groups": {"all": {"languages": ["a", "b"]}}}
    model_config = schema.Model.model_validate(sizes_of(config, "BART") | settings | {"imported": imported})
    network = Network(model_config, {})
    for kind, weights in modules_of(state, architecture, list(range(config.vocab_size))):
        with torch.device("meta"):
            module = build_module(key := key_of(kind, "a", model_config), model_config, {"a": config.vocab_size})
        module.load_state_dict(weights, assign=True)
        network.modules[key] = module.eval()
    (memory,) = network.encode(["a"], [Sentences.of([source])])
    found = network.target_embeddings("b").logits(
        network.loss("b", Sentences.of([target]), memory).states.real_states()
    )
    print(f"largest logit {expected.abs().max():.1f}, largest difference {(found - expected).abs().max():.1e}")


def _write_m2m_418m(folder: Path) -> None:
    """Its vocabulary is the first 128,000 pieces of XLM-R's."""
    folder.mkdir(parents=True)
    file = hf_hub_download("FacebookAI/xlm-roberta-base", "sentencepiece.bpe.model")
    pieces = proto.ModelProto.FromString(Path(file).read_bytes())
    del pieces.pieces[128_000:]
    (folder / "pieces").write_bytes(pieces.SerializeToString())
    names = SentencePieceProcessor(model_file=str(folder / "pieces")).id_to_piece(list(range(3, 128_000)))
    ids = {piece: number for number, piece in enumerate(["<s>", "<pad>", "</s>", "<unk>", *names])}
    (folder / "ids").write_text(json.dumps(ids))
    hf.M2M100Tokenizer(str(folder / "ids"), str(folder / "pieces")).save_pretrained(folder)
    hf.M2M100ForConditionalGeneration(hf.M2M100Config()).save_pretrained(folder)


def _time_decoding(ours: LoadedModel, text: Sentences) -> None:
    ours.vocabulary("de").banned_ids.append(END)
    network, generator = ours.network("en"), ours.generator("de")
    for name, beam in (("greedy decoding", 1), ("beam search", 4)):
        started = time.process_time()
        found = generator.generate(network.encode(["en"], [text])[0], np.full(len(text), _TOKENS), Search(beam))
        seconds, tokens = time.process_time() - started, sum(len(best.tokens) for best, *_ in found)
        print(f"{name} of {tokens} tokens in {ours.precision}: {seconds:.2f} CPU seconds")


def _with_fast_decoder(model: ModelFolder) -> ModelFolder:
    """The model with an untrained German student of the default depth, and 8,000 of the model's pieces."""
    pieces = proto.ModelProto.FromString(model.vocabulary("de").model)
    del pieces.pieces[8000:]
    pack = Pack(name="fast", kind="student", target="de", base_tokens={"en": len(model.vocabulary("en"))})
    config, sizes = model.model_config.model_copy(update={"pack": pack}), {"de": 8000 + SPECIAL_TOKENS}
    modules = {
        str(key): write_tensors(model.location, f"modules/{key}", build_module(key, config, sizes).state_dict())
        for key in decoding_modules("de", config)
    }
    vocabularies = {"de": write_vocabulary(model.location, "de", pieces.SerializeToString())}
    stored = StoredPack(settings=pack, max_tokens=256, stand_ins=False, vocabularies=vocabularies, modules=modules)
    return ModelFolder.unpublished(model.location, model.index.model_copy(update={"packs": {"fast": stored}}))


@torch.inference_mode()
def size(folder: Path) -> None:
    if not (original := folder / "original").exists():
        _write_m2m_418m(original)
    # The child reads its own peak, since the kernel's figure for children includes the memory that they forked with.
    peak = "import atexit; atexit.register(lambda: print(*(s for s in open('/proc/self/status') if 'VmHWM' in s)))"
    script = f"{peak}; from m2scale.cli import main; main()"
    subprocess.run([sys.executable, "-c", script, "import", f"hf:{original}", "--out", folder / "model"], check=True)
    print(f"import: {sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]):.0f} CPU seconds")
    rows = np.random.default_rng(0).integers(1000, 100_000, (_SENTENCES, _TOKENS))
    for precision in ("fp32", "int8") if prepacked.has_int8() else ("fp32",):
        _time_decoding(LoadedModel(ModelFolder(str(folder / "model")), "cpu", precision, 2), Sentences.of(rows))
    print("With the fast decoder:")
    fast = _with_fast_decoder(ModelFolder(str(folder / "model"))).view(decoder="fast")
    _time_decoding(LoadedModel(fast, "cpu", "fp32", 2), Sentences.of(rows))
    theirs = hf.AutoModelForSeq2SeqLM.from_pretrained(original).eval()
    source, lengths = torch.tensor(np.pad(rows, ((0, 0), (1, 1)), constant_values=2)), _TOKENS + 1
    theirs.generate(input_ids=source[:1], max_new_tokens=1)  # its weights are read from the disk at their first use
    started = time.process_time()
    theirs.generate(input_ids=source, min_new_tokens=lengths, max_new_tokens=lengths, num_beams=1)
    print(f"greedy decoding in transformers: {time.process_time() - started:.2f} CPU seconds")


if __name__ == "__main__":
    torch.set_num_threads(1)
    {"learnt": learnt, "bart": bart, "size": size}[sys.argv[1]](*(Path(name).resolve() for name in sys.argv[2:]))
