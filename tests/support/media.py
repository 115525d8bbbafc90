"""Generated recordings and pictures, and small pretrained encoders that need no download."""

import io

import numpy as np
import soundfile
import torch
from PIL import Image

from data_tools.toy_languages import generate, lexicon_of

WORDS = [word for words in lexicon_of("en").values() for word in words]
COLOURS = {"dog": (220, 30, 30), "bird": (30, 200, 30), "king": (30, 30, 220), "fox": (230, 220, 20)}


def chords(text, seed, rate=16000):
    """Each word is two tones. The pace, the loudness and the noise are the speaker's."""
    draw, parts = np.random.default_rng(seed), []
    for word in text.split():
        times, (low, high) = np.arange(int(rate * draw.uniform(0.15, 0.2))) / rate, divmod(WORDS.index(word), 7)
        pitches = 250 * 1.25**low, 1100 * 1.2**high
        parts += [sum(np.sin(2 * np.pi * pitch * times) for pitch in pitches), np.zeros(rate // 25)]
    samples = np.concatenate(parts) * draw.uniform(0.1, 0.4)
    return samples + draw.normal(0, 0.002, len(samples))


def audio_bytes(samples, rate=16000, kind="WAV", **options):
    soundfile.write(content := io.BytesIO(), samples, rate, format=kind, **options)
    return content.getvalue()


def write_speech(folder, name, count, seed):
    """A manifest with the columns en-speech, en and qab. Returns its texts, with the files' whole names."""
    texts = generate(count, seed)
    texts["en-speech"] = [str(folder / f"{name}-{number}.wav") for number in range(count)]
    for number, (file, text) in enumerate(zip(texts["en-speech"], texts["en"], strict=True)):
        soundfile.write(file, chords(text, [seed, number]), 16000)
    rows = (f"{name}-{n}.wav\t{texts['en'][n]}\t{texts['qab'][n]}\n" for n in range(count))
    (folder / f"{name}.tsv").write_text("en-speech\ten\tqab\n" + "".join(rows))
    return texts


def picture_of(noun, draw):
    """A box of the noun's colour, somewhere."""
    pixels = draw.integers(100, 156, (40, 48, 3), np.uint8)
    top, left = draw.integers(0, 16, 2)
    pixels[top : top + 24, left : left + 30] = COLOURS[noun]
    return Image.fromarray(pixels)


def save_whisper(folder):
    from transformers import WhisperConfig, WhisperFeatureExtractor, WhisperModel

    torch.manual_seed(0)
    sizes = {f"{side}_{name}": n for side in ("encoder", "decoder") for name, n in (("layers", 1), ("ffn_dim", 16))}
    tokens = {f"{name}_token_id": 0 for name in ("pad", "bos", "eos", "decoder_start")}
    heads = {"encoder_attention_heads": 2, "decoder_attention_heads": 2}
    WhisperModel(WhisperConfig(vocab_size=4, d_model=64, init_std=0.15, **sizes, **tokens, **heads)).save_pretrained(
        folder
    )
    WhisperFeatureExtractor().save_pretrained(folder)
    return f"hf:{folder}"


def save_bilingual_bert(folder):
    """It has the same vector for a word of English and of qac, as a multilingual encoder would."""
    from transformers import BertConfig, BertModel, BertTokenizer

    torch.manual_seed(0)
    pieces = [
        "[PAD]",
        "[UNK]",
        "[CLS]",
        "[SEP]",
        "[MASK]",
        *WORDS,
        *(w for own in lexicon_of("qac").values() for w in own),
    ]
    sizes = {"hidden_size": 32, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    model = BertModel(BertConfig(vocab_size=len(pieces), **sizes))
    table = model.embeddings.word_embeddings.weight.data.mul_(5)
    table[-len(WORDS) :] = table[5 : 5 + len(WORDS)]
    model.save_pretrained(folder)
    BertTokenizer(vocab={piece: number for number, piece in enumerate(pieces)}).save_pretrained(folder)
    return f"hf:{folder}"


def save_vision_transformer(folder):
    from transformers import BitImageProcessor, Dinov2Config, Dinov2Model

    Dinov2Model(Dinov2Config(hidden_size=16, num_hidden_layers=1, num_attention_heads=2)).save_pretrained(folder)
    BitImageProcessor().save_pretrained(folder)
    return f"hf:{folder}"
