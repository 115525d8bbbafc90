"""sacreBLEU with the right tokenizer for each script, and bootstrap tests of its scores."""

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
    hypotheses: list[str], baseline: list[str] | None, references: Sequence[str], bleu: BLEU
) -> dict[str, float | list[float]]:
    """The 95% interval of BLEU. With a baseline, also the baseline's BLEU and the paired bootstrap's p-value."""
    systems: list[tuple[str, Sequence[str]]] = [("ours", hypotheses)]
    if baseline is not None:
        systems.append(("theirs", baseline))
    _, results = PairedTest(systems, {"BLEU": bleu}, [references], "bs", _RESAMPLES)()
    result, *others = cast(list[Any], results["BLEU"])
    interval = [float(result.mean - result.ci), float(result.mean + result.ci)]
    figures: dict[str, float | list[float]] = {"bleu_interval": interval}
    for other in others:
        # sacreBLEU counts only larger differences, and so finds it significant when there is none at all.
        figures |= {"other_bleu": other.score, "p_value": 1.0 if other.score == result.score else other.p_value}
    return figures
