"""Speech translation: recordings as one more source language."""

from collections.abc import Sequence
from dataclasses import replace

from m2scale.config import Config, schema
from m2scale.config.pack import Pack
from m2scale.languages.coverage import Coverage
from m2scale.model.specs import layer_parameters
from m2scale.packs.common.kinds import LazyModule, SourceKind, linear
from m2scale.packs.speech.losses import Recognition, TranscriptDistillation
from m2scale.tasks.task import Task
from m2scale.tasks.transforms.seeds import Seeds


class SpeechKind(SourceKind):
    def check(self, config: Config) -> None:
        super().check(config)
        pack = config.model.pack_settings
        if (pack.distil or pack.interactive) and not pack.transcript:
            raise ValueError("'distil' and 'interactive' need 'transcript', the language that is spoken")

    def overlays(self, pack: Pack, module: str, languages: Sequence[str]) -> bool:
        return pack.interactive and module == "decoder" and pack.transcript not in languages

    def tasks(self, tasks: list[Task], coverage: Coverage, config: Config) -> list[Task]:
        """With `distil`, the text model translates the transcripts into the languages that no corpus has."""
        pack, tasks = config.model.pack_settings, super().tasks(tasks, coverage, config)
        weight, terms = config.loss.synthetic, (TranscriptDistillation(),)
        for code in sorted(set(pack.base_tokens) - set(coverage.languages)) if pack.distil else ():
            tasks.append(Task(pack.name, code, "distilled", weight, pack.transcript, terms=terms))
        tasks = [replace(t, terms=(*t.terms, Recognition())) if t.columns[1] == pack.transcript else t for t in tasks]
        return [replace(task, transforms=(Seeds(),)) for task in tasks] if pack.interactive else tasks


def _encoder_parameters(model: schema.Model) -> int:
    pack, width = model.pack_settings, model.width
    tokens = pack.base_tokens.get(pack.transcript or "", 0)
    layer = layer_parameters(model, 1) + (4 * width + 1) * model.feed_forward + 3 * width  # with its convolution
    heads = linear(width, tokens + width) if tokens else 0
    return linear(pack.features, 2 * width) + linear(8 * width, width) + pack.layers * layer + 2 * width + heads


KINDS = {
    "speech": SpeechKind(
        settings=(*SourceKind.settings, "distil", "transcript", "interactive"),
        medium="speech",
        line_translator="speech.translator:SpeechTranslator",
        encoder=LazyModule("speech.encoder:SpeechEncoder", _encoder_parameters),
        decoder=LazyModule("speech.interactive:InteractiveDecoder", lambda m: m.width, stacks=1),
    )
}
