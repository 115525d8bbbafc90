"""Speech translation: recordings as one more source language."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from m2scale.config.pack import Pack
from m2scale.languages.coverage import Coverage
from m2scale.model.specs import layer_parameters
from m2scale.packs.common.kinds import LazyModule, SourceKind, linear
from m2scale.packs.speech.losses import Recognition, TranscriptDistillation
from m2scale.tasks.task import Task
from m2scale.tasks.transforms.seeds import Seeds


class SpeechKind(SourceKind):
    def check(self, config: Any) -> None:
        super().check(config)
        if (config.model.pack.distil or config.model.pack.interactive) and not config.model.pack.transcript:
            raise ValueError("'distil' and 'interactive' need 'transcript', the language that is spoken")

    def overlays(self, pack: Pack, module: str, languages: Sequence[str]) -> bool:
        return pack.interactive and module == "decoder" and pack.transcript not in languages

    def tasks(self, tasks: list[Task], coverage: Coverage, config: Any) -> list[Task]:
        """With `distil`, the text model translates the transcripts into the languages that no corpus has."""
        pack, tasks = config.model.pack, super().tasks(tasks, coverage, config)
        distilled = Task(
            pack.name, "", "distilled", config.loss.synthetic, pack.transcript, terms=(TranscriptDistillation(),)
        )
        tasks += [
            replace(distilled, target=code)
            for code in sorted(set(pack.base_tokens) - set(coverage.languages))
            if pack.distil
        ]
        tasks = [replace(t, terms=(*t.terms, Recognition())) if t.columns[1] == pack.transcript else t for t in tasks]
        return [replace(task, transforms=(Seeds(),)) for task in tasks] if pack.interactive else tasks

    def translator(self, model: Any, source: str, options: Any) -> Any:
        from m2scale.packs.speech.translator import SpeechTranslator

        return SpeechTranslator(model, source, options)


def _encoder_parameters(model: Any) -> int:
    pack, width, tokens = model.pack, model.width, model.pack.base_tokens.get(model.pack.transcript, 0)
    layer = layer_parameters(model, 1) + (4 * width + 1) * model.feed_forward + 3 * width  # with its convolution
    heads = linear(width, tokens + width) if tokens else 0
    return linear(pack.features, 2 * width) + linear(8 * width, width) + pack.layers * layer + 2 * width + heads


KINDS = {
    "speech": SpeechKind(
        settings=(*SourceKind.settings, "distil", "transcript", "interactive"),
        medium="speech",
        encoder=LazyModule("speech.encoder:SpeechEncoder", _encoder_parameters),
        decoder=LazyModule("speech.interactive:InteractiveDecoder", lambda m: m.width, stacks=1),
    )
}
