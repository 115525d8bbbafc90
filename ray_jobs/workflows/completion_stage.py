"""The stage that completes the pairs, as it follows from a run's config: its settings, and what it will cost."""

from dataclasses import dataclass, replace
from typing import Any

from data_tools.synthetic.completion import Completion, choose_completions, rows_to_translate
from m2scale.artifacts.run_config import starting_model
from m2scale.config import Config
from m2scale.data.prepared import Manifest, VocabularyEntry, store_of
from m2scale.data.views import synthetic_view, view_name
from m2scale.errors import UserError
from m2scale.languages.coverage import Coverage
from m2scale.languages.direction import Direction, directions_among
from m2scale.model.keys import all_modules
from m2scale.parallel.plan import ASSUMED_ROW_TOKENS, Plan
from m2scale.training.rates import learning_rate

_STEP_SHARE = 1 / 3  # of the first stage's steps
_RATE_SHARE, _RATE_TAKEN_AT = 0.7, 0.4  # of the first stage's rate, at this share of its steps
_WARMUP_SHARE = 0.02


def why_no_stage(config: Config) -> str:
    """Why a config that asks for the stage does not get it."""
    if config.model.pack:
        return "a pack is trained on the given pairs alone"
    if config.method == "published":
        return "the published method has no such stage"
    return "the run has no zero-shot direction between two languages that are both paired with a hub"


@dataclass(frozen=True)
class CompletionStage:
    first: Config  # the run's own config
    coverage: Coverage  # of the first stage
    completions: list[Completion]
    partners: list[str]  # frozen languages of the starting model, which the run's corpora need not have
    covers_all: bool  # whether it trains every direction that the first stage left zero-shot
    steps: int
    learning_rate: float

    @classmethod
    def of(cls, config: Config, coverage: Coverage, first_steps: int | None = None) -> "CompletionStage | None":
        """None if the run has no such stage. `first_steps` is where the first stage ended, if it stopped early."""
        settings = config.complete_pairs
        if not settings.rounds or config.model.pack or config.method == "published":
            return None
        base = starting_model(config) if config.train.init_from else None
        partners = sorted(set(settings.partners)) if base and not config.train.keep_languages else []
        if not (completions := choose_completions(coverage, base.index.coverage if base else None, partners)):
            return None
        learnt = {pair for each in completions for pair in each.directions} | set(coverage.directions)
        learning = set(coverage.languages) - set(coverage.hubs)
        among = directions_among(sorted({*coverage.languages, *(base.languages if base else ())}))
        covers_all = all(pair in learnt for pair in among if learning & set(pair))
        first_steps = first_steps or config.train.steps
        steps = settings.steps or max(1, round(_STEP_SHARE * first_steps))
        first_rate = learning_rate(max(1, round(_RATE_TAKEN_AT * first_steps)), config.train)
        partners = sorted({each.generated for each in completions} & set(partners))
        rate = settings.learning_rate or _RATE_SHARE * first_rate
        return cls(config, coverage, completions, partners, covers_all, steps, rate)

    @property
    def directions(self) -> list[Direction]:
        return sorted({pair for each in self.completions for pair in each.directions})

    @property
    def _synthetic_ratio(self) -> float:
        return self.first.tasks.synthetic_ratio or 1.0

    @property
    def _denoises(self) -> bool:
        """Whether the stage keeps denoising, which with alignment is all that trains a direction with no pairs."""
        return self.first.tasks.denoise != "none" and (not self.covers_all or self.first.tasks.monolingual != "none")

    @property
    def batches_per_step(self) -> int:
        """The first stage's real batches plus synthetic ones; never fewer than it had, so no worker is idle."""
        if given := self.first.train.batches_per_step:
            return given
        translating, denoising = len(self.coverage.directions), len(self.coverage.denoised)
        batches = round(translating * (1 + self._synthetic_ratio)) + denoising * self._denoises
        return max(batches, len(Plan(self.first, self.coverage).schedule.slots))

    @property
    def _synthetic_tokens(self) -> float:
        """Those that one round trains on."""
        share = self._synthetic_ratio / (1 + self._synthetic_ratio)
        return self.steps * self.batches_per_step * share * self.first.train.batch_tokens

    def rows(self, manifest: Manifest) -> dict[tuple[str, str], int]:
        """How many rows of each (language, hub) pair are translated in one round."""
        return rows_to_translate(manifest, self.completions, self._synthetic_tokens)

    def sentences(self, manifest: Manifest | None) -> int:
        """How many one round generates. Without a manifest, as many as it could read, each in two directions."""
        if manifest is None:
            return round(self._synthetic_tokens / 2 / ASSUMED_ROW_TOKENS)
        rows = self.rows(manifest)
        return sum(rows[each[:2]] for each in self.completions)

    def config(self, run_dir: str, model: str | None, pairs: str) -> Config:
        """The training of one round: from `model`, on the run's corpora and the synthetic folder `pairs`."""
        first, settings = self.first, self.first.model_dump()
        frozen = [str(key) for key in all_modules(self.partners, first.model) if key.owner]
        settings["run_dir"] = run_dir
        settings["data"]["prepared"] = store_of(first)
        settings["data"]["train"].append({"file": pairs})
        settings["vocab"] = {}  # the model has its vocabularies
        settings["tasks"] |= {"hub": self.coverage.hubs, "synthetic_ratio": self._synthetic_ratio}
        settings["tasks"] |= {"online": "none", "pick": "quota"} | ({} if self._denoises else {"denoise": "none"})
        settings["loss"] |= {"alignment": 0.0} if self.covers_all and not self._denoises else {}
        settings["train"] |= {
            "init_from": model,
            "keep_languages": True,
            "freeze": [*first.train.freeze, *frozen],
            "steps": self.steps,
            "batches_per_step": self.batches_per_step,
            "learning_rate": self.learning_rate,
            "warmup_steps": round(_WARMUP_SHARE * self.steps),
            "schedule": "linear",
            # The validation loss does not see the zero-shot directions, so it must not choose an earlier step.
            "validate_every": self.steps,
            "patience": None,
            "average": 1,
            "route_sentences": 0,
        }
        settings["complete_pairs"] = {}
        return Config.model_validate(settings)

    def plan(self, manifest: Manifest | None) -> Plan:
        """The plan of one round's training, assuming that its synthetic pairs are like the real rows."""
        config = self.config(self.first.run_dir, self.first.train.init_from, pairs="pairs")
        coverage = replace(
            self.coverage,
            denoised=self.coverage.denoised if self._denoises else [],
            synthetic=sorted({*self.coverage.synthetic, *self.directions}),
        )
        if manifest is None:
            return Plan(config.model_copy(update={"vocab": self.first.vocab}), coverage)
        views = dict(manifest.train)
        for real, hub, generated in self.completions:
            shards = [
                shard.model_copy(update={"tokens": {real: shard.tokens[real], generated: shard.tokens[hub]}})
                for shard in manifest.train[view_name(real, hub)]
            ]
            for view in (synthetic_view(real, generated), synthetic_view(generated, real)):
                views[view] = views.get(view, []) + shards
        sizes = {code: len(starting_model(self.first).vocabulary(code)) for code in self.partners}
        vocabularies = {code: VocabularyEntry(file="", digest="", size=size) for code, size in sizes.items()}
        expected = {"train": views, "vocabularies": vocabularies | manifest.vocabularies}
        return Plan(config, coverage, manifest.model_copy(update=expected))

    def summary(self, manifest: Manifest | None, precision: str) -> dict[str, Any]:
        """What `plan` shows. The sentences are known only once the data is prepared."""
        plan, rounds = self.plan(manifest), self.first.complete_pairs.rounds
        try:
            placed = plan.summary(plan.place([""] * self.first.cluster.workers), precision)
        except UserError as error:
            raise UserError(f"In the stage that completes the pairs: {error}") from None
        return {
            "rounds": rounds,
            "steps": self.steps,
            "directions": list(map(str, self.directions)),
            "batches_per_step": self.batches_per_step,
            "generated_sentences": rounds * self.sentences(manifest) if manifest else None,
            "training_cost": round(rounds * plan.work / Plan(self.first, self.coverage, manifest).work, 3),
            **{key: placed[key] for key in ("sync_bytes_per_step", "replicated", "workers")},
        }
