"""Engines that write what a test tells them to, inside the real text pipeline."""

from benchmarks.fidelity import ReferenceEngine
from m2scale.search.beam import Search
from m2scale.search.stepper import Hypothesis
from m2scale.text.pipeline import Pipeline


class ScriptedEngine(ReferenceEngine):
    """`script` has a text or a beam of (text, score) for each sentence. Any other sentence is copied."""

    def __init__(self, script=None, stand_ins=True, max_tokens=1000):
        self.script, self.stand_ins, self.max_tokens, self.seen = script or {}, stand_ins, max_tokens, []

    def search(self, rows, source, targets, search):
        vocabulary, beams = self.vocabulary(source), []
        for text in map(vocabulary.decode, rows):
            self.seen.append(text)
            written = self.script.get(text, text)
            beam = [(written, -1.0)] if isinstance(written, str) else written
            beams.append([Hypothesis(vocabulary.encode(own), score) for own, score in beam])
        return [beams for _ in targets]


def writing(text, stand_ins=False):
    """An engine that writes this text, whatever it is given."""
    engine = ReferenceEngine()
    engine.reference, engine.stand_ins = text, stand_ins
    return engine


def translated(line, engine, source="en", target="de", **options):
    """The best translation. `engine` may be a script."""
    engine = ScriptedEngine(engine) if isinstance(engine, dict) else engine
    return Pipeline(engine, source, Search(), **options).translate([line], [target])[target][0][0]
