"""The method's claim, on generated languages: DAE + TAB translates a pair that it never saw, and JM2M does not."""

import re

from data_tools.corpora.listing import list_sources
from m2scale.cli.demo import write_demo
from m2scale.config import load_config
from m2scale.evaluation.scoring import Scoring
from ray_jobs.workflows.evaluate import evaluate_job
from tests.support.jobs import m2scale
from tests.support.runs import train_plainly


def test_the_demo_learns_zero_shot_translation_and_stays_on_loopback(tmp_path):
    (tmp_path / "home").mkdir()
    with m2scale(
        "demo", "--out", tmp_path / "demo", env={"HOME": str(tmp_path / "home"), "PATH": "/usr/bin:/bin"}
    ) as demo:
        demo.wait_for(lambda: "Step 1/" in demo.stderr)
        connections = [each for process in demo.descendants() for each in process.net_connections()]
        output = demo.finish()
    addresses = {end.ip.removeprefix("::ffff:") for each in connections for end in (each.laddr, each.raddr) if end}
    assert addresses == {"127.0.0.1"}
    assert list((tmp_path / "home").iterdir()) == []
    supervised, zero_shot = map(float, re.search(r"([\d.]+) supervised, ([\d.]+) zero-shot", output).groups())
    assert supervised > 90
    assert zero_shot > 70
    assert "generated" in output
    assert "mlflow ui" in output


def test_plain_jm2m_learns_its_own_directions_and_no_others(tmp_path):
    config = load_config(str(write_demo(tmp_path)), ["tasks.denoise=none", "model.bridge.kind=none"])
    train_plainly(config, 2)
    scores = evaluate_job(Scoring(config.run_dir), [listed.source for listed in list_sources(config, "test")])
    assert scores["supervised_bleu"] > 90
    assert scores["zero_shot_bleu"] < 25
