"""A model folder as an MLflow pyfunc model: a table of text, source and target in, translations out.

Logged models name this file, so it must never move.
"""

from typing import Any

from m2scale.inference.translator import Translator


class TableTranslator:
    def __init__(self, translator: Translator) -> None:
        self._translator = translator

    def predict(self, model_input: Any, params: dict[str, Any] | None = None) -> list[str]:
        table, translations = model_input.reset_index(drop=True), [""] * len(model_input)
        for (source, target), rows in table.groupby(["source", "target"]):
            texts = self._translator.translate(rows["text"], source, target, beam=(params or {}).get("beam", 4))
            for row, text in zip(rows.index, texts, strict=True):
                translations[row] = text
        return translations


def _load_pyfunc(path: str) -> TableTranslator:
    """MLflow calls this by name."""
    return TableTranslator(Translator.load(path))
