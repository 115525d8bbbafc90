"""DeepSpeed presets. `cluster.deepspeed` names one, or a JSON file of your own."""

from pathlib import Path

PRESETS = {path.stem: str(path) for path in sorted(Path(__file__).parent.glob("*.json"))}
