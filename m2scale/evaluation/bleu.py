"""sacreBLEU as each language needs it, and how sure its scores are."""

from collections.abc import Sequence
from typing import Any, cast

from sacrebleu.metrics import BLEU
from sacrebleu.significance import PairedTest

from m2scale.languages.codes import script_of

_RESAMPLES = 1000
_TOKENIZERS = {  # by script. The last five put no spaces between words, and sacreBLEU has no tokenizer for them.
    **dict.fromkeys(("Hans", "Hant", "Hani"), "zh"),
    "Jpan": "ja-mecab",
    **dict.fromkeys(("Kore", "Hang"), "ko-mecab"),
    **dict.fromkeys(("Thai", "Laoo", "Khmr", "Mymr", "Tibt"), "char"),
}


def bleu_for(language: str, tokenizer: str | None = None, lowercase: bool = False) -> BLEU:
    return BLEU(lowercase, force=True, tokenize=tokenizer or _TOKENIZERS.get(script_of(language) or "", "13a"))


def bootstrap(
    ours: list[str], theirs: list[str] | None, references: Sequence[str], bleu: BLEU
) -> dict[str, float | list[float]]:
    """Our 95% interval. With another system, also its BLEU, and the chance of so large a difference between equals."""
    systems: list[tuple[str, Sequence[str]]] = [("ours", ours)]
    if theirs is not None:
        systems.append(("theirs", theirs))
    _, results = PairedTest(systems, {"BLEU": bleu}, [references], "bs", _RESAMPLES)()
    own, *others = cast(list[Any], results["BLEU"])
    figures: dict[str, float | list[float]] = {"bleu_interval": [float(own.mean - own.ci), float(own.mean + own.ci)]}
    for other in others:
        # sacreBLEU counts only larger differences, and so finds it significant when there is none at all.
        figures |= {"other_bleu": other.score, "p_value": 1.0 if other.score == own.score else other.p_value}
    return figures
