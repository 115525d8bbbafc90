"""Turns a plan's counts of multiply-adds into seconds. docs/cluster.md says how well this agrees with real runs."""

from dataclasses import dataclass

from m2scale.parallel.plan import Plan

# Speeds are in multiply-adds a second. Only the CPU core's is measured, on an AMD EPYC with AVX2, in fp32.
_CORE_SPEED = 25e9
_CORE_SCALING = 0.7  # n cores are n to this power times as fast as one
_GPU_SPEEDS = {"fp32": 5e12, "bf16": 20e12, "fp16": 20e12}
_SHORTEST_GPU_STEP = 0.05  # seconds that the host needs to launch a step's operators
_TRAINING_PASSES = 3  # the backward pass is twice the work of the forward pass
_MUON_WORK = 12  # multiply-adds to orthogonalize an update, for each parameter and unit of the model's width
_SEARCH_SLOWDOWN = 2  # against a forward pass, since a search multiplies small matrices


@dataclass(frozen=True)
class Hardware:
    """What each worker has."""

    has_gpu: bool
    cores: int
    precision: str

    @property
    def speed(self) -> float:
        return _GPU_SPEEDS[self.precision] if self.has_gpu else _CORE_SPEED * float(self.cores**_CORE_SCALING)

    def __str__(self) -> str:
        if self.has_gpu:
            return f"a GPU that sustains {2 * self.speed / 1e12:.0f} TFLOP/s in {self.precision}, which is unmeasured"
        return f"{self.cores} idle CPU core{'s' if self.cores > 1 else ''} like an AMD EPYC's in fp32"


def step_seconds(plan: Plan, hardware: Hardware) -> float:
    """A step lasts as long as its busiest worker needs."""
    config, slots = plan.config, plan.slot_multiply_adds
    placement = plan.place([""] * config.cluster.workers)
    muon_work = _MUON_WORK * config.model.width if config.train.optimizer == "muon" else 0

    def multiply_adds(worker: int) -> float:
        layers = (key for key in placement.modules_of(worker) if key in plan.trained and key.kind != "embedding")
        passes = _TRAINING_PASSES * sum(slots[slot] for slot in placement.slots[worker])
        return passes + muon_work * sum(plan.parameters[key] for key in layers)

    seconds = max(map(multiply_adds, range(config.cluster.workers))) / hardware.speed
    return max(seconds, _SHORTEST_GPU_STEP) if hardware.has_gpu else seconds


def search_seconds(plan: Plan, sentences: float, beam: int, hardware: Hardware) -> float:
    """The time for all workers together to translate sentences like those of the plan's parallel text."""
    work = sentences * plan.sentence_multiply_adds(beam) * _SEARCH_SLOWDOWN
    return work / hardware.speed / plan.config.cluster.workers
