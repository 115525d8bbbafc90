"""Tiny checkpoints, in the layout of each family of Hugging Face models."""

import io
import json

import sentencepiece
import torch
import transformers as hf
from transformers.models.nllb.tokenization_nllb import FAIRSEQ_LANGUAGE_CODES

from data_tools.toy_languages import generate
from m2scale.importing.folder import import_model

_SIZES = {"d_model": 32, "max_position_embeddings": 128, "init_std": 0.3} | {
    f"{side}_{name}": size
    for side in ("encoder", "decoder")
    for name, size in (("layers", 1), ("attention_heads", 2), ("ffn_dim", 32))
}
_FAIRSEQ_IDS = {"bos_token_id": 0, "pad_token_id": 1, "eos_token_id": 2}


def _pieces(file, kind="unigram", lines=(), **ids):
    model, lines = io.BytesIO(), lines or [line for own in generate(200, seed=0).values() for line in own]
    train = sentencepiece.SentencePieceTrainer.train
    train(sentence_iterator=iter(lines), model_writer=model, vocab_size=70, model_type=kind, minloglevel=2, **ids)
    file.write_bytes(model.getvalue())
    loaded = sentencepiece.SentencePieceProcessor(model_proto=model.getvalue())
    return [loaded.id_to_piece(n) for n in range(3, len(loaded))]


def _numbered(folder, pieces):
    (folder / "vocab.json").write_text(json.dumps({piece: n for n, piece in enumerate(pieces)}))
    return str(folder / "vocab.json")


def _marian(folder, target, codes=(), source="en"):
    vocabulary = _numbered(folder, ["</s>", "<unk>", *_pieces(folder / "pieces.spm"), *codes, "<pad>"])
    tokenizer = hf.MarianTokenizer(
        *[str(folder / "pieces.spm")] * 2, vocabulary, source_lang=source, target_lang=target
    )
    pad = len(tokenizer) - 1
    ids = {"pad_token_id": pad, "decoder_start_token_id": pad, "eos_token_id": 0, "forced_eos_token_id": 0}
    return tokenizer, hf.MarianConfig(vocab_size=len(tokenizer), **ids, **_SIZES)


def _from_pieces(folder, tokenizer):
    _pieces(folder / "sentencepiece.bpe.model", "bpe" if tokenizer is hf.NllbTokenizer else "unigram")
    codes = {"extra_special_tokens": FAIRSEQ_LANGUAGE_CODES} if tokenizer is hf.NllbTokenizer else {}
    return tokenizer.from_pretrained(folder, **codes)


def _tokenizer_and_config(family, folder):
    match family:
        case "marian":
            return _marian(folder, "de")
        case "marian, many targets":
            return _marian(folder, "gmw", [">>deu<<", ">>nld<<"])
        case "m2m-100":
            vocabulary = _numbered(folder, ["<s>", "<pad>", "</s>", "<unk>", *_pieces(folder / "pieces.spm")])
            tokenizer = hf.M2M100Tokenizer(vocabulary, str(folder / "pieces.spm"))
            return tokenizer, hf.M2M100Config(vocab_size=200, decoder_start_token_id=2, **_FAIRSEQ_IDS, **_SIZES)
        case "nllb":
            tokenizer = _from_pieces(folder, hf.NllbTokenizer)
            return tokenizer, hf.M2M100Config(
                vocab_size=len(tokenizer), decoder_start_token_id=2, **_FAIRSEQ_IDS, **_SIZES
            )
        case "mbart-50" | "mbart-25":
            tokenizer = _from_pieces(folder, hf.MBart50Tokenizer if family == "mbart-50" else hf.MBartTokenizer)
            return tokenizer, hf.MBartConfig(
                vocab_size=len(tokenizer), decoder_start_token_id=2, **_FAIRSEQ_IDS, **_SIZES
            )
    return _t5(folder, initializer_factor=3.0)


def _t5(folder, lines=(), **options):
    _pieces(folder / "spiece.model", lines=lines, pad_id=0, eos_id=1, unk_id=2, bos_id=-1, hard_vocab_limit=False)
    tokenizer = hf.T5Tokenizer.from_pretrained(folder, extra_ids=0)
    tasks = {f"translation_en_to_{code}": {"prefix": f"to {code}: "} for code in ("de", "fr")}
    sizes = {"d_model": 32, "d_kv": 16, "d_ff": 32, "num_layers": 1, "num_heads": 2} | options
    return tokenizer, hf.T5Config(
        vocab_size=len(tokenizer), decoder_start_token_id=0, task_specific_params=tasks, **sizes
    )


def write_teacher(family, folder):
    (scratch := folder / "scratch").mkdir(parents=True)
    tokenizer, config = _tokenizer_and_config(family, scratch)
    torch.manual_seed(0)
    network = hf.AutoModelForSeq2SeqLM.from_config(config)
    network.get_input_embeddings().weight.data[tokenizer.all_special_ids] *= 0.2  # or it might write nothing else
    network.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return f"hf:{folder}"


def write_trained_teacher(folder, pairs, steps, unknown=""):
    """A T5 that trains on (source, target) pairs, as German and French alike, until it knows them or `steps` are over.

    Its vocabulary lacks the `unknown` characters.
    """
    (scratch := folder / "scratch").mkdir(parents=True)
    known = [text.translate(dict.fromkeys(map(ord, unknown))) for pair in pairs for text in pair]
    tokenizer, config = _t5(scratch, known, dropout_rate=0.0)
    torch.manual_seed(0)
    network = hf.AutoModelForSeq2SeqLM.from_config(config)
    sources = [f"to {code}: {source}" for code in ("de", "fr") for source, _ in pairs]
    batch = tokenizer(sources, text_target=[target for _, target in pairs] * 2, padding=True, return_tensors="pt")
    batch["labels"][batch["labels"] == tokenizer.pad_token_id] = -100
    optimizer = torch.optim.Adam(network.parameters(), 0.01)
    for _ in range(steps):
        if (loss := network(**batch).loss) < 0.01:
            break
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
    network.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return f"hf:{folder}"


def write_marian_without_weights(folder, source, target, codes=()):
    """`source` and `target` are the names of its sides, and `codes` those of its target tokens."""
    tokenizer, config = _marian(folder, target, [f">>{code}<<" for code in codes], source)
    tokenizer.save_pretrained(folder / "model")
    config.save_pretrained(folder / "model")
    return f"hf:{folder}/model"


def write_import(family, folder):
    """The original's name and the import's folder. The weights are random, norms and biases included."""
    name = write_teacher(family, folder / "original")
    network = hf.AutoModelForSeq2SeqLM.from_pretrained(folder / "original")
    for key, tensor in network.state_dict().items():  # as built, they would hide a swapped norm or a lost bias
        if "bias" in key or "norm" in key:
            tensor += 0.2 * torch.randn_like(tensor)
    if family == "marian":
        network.config.update({"activation_function": "swish", "scale_embedding": True})
    network.save_pretrained(folder / "original")
    (folder / "original/README.md").write_text("---\nlicense: cc-by-nc-4.0\n---\nA model.\n")
    import_model(name, str(folder / "model"), ["en", "de"] if "marian" in family else ["en", "de", "fr"])
    return name, str(folder / "model")
