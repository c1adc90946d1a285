"""Whole runs that have to learn something."""

import json
from pathlib import Path

import pytest

from tests.runs.helpers import finish, rows

pytestmark = pytest.mark.slow

GSM8K = Path(__file__).parents[3] / "shared" / "data" / "gsm8k" / "train.jsonl"


def test_the_demo_learns_to_think_on_hard_problems_alone(tmp_path):
    """Looser than docs/results.md reports, since another processor's rounding makes this another draw."""
    summary = json.loads(finish("train", "demo", "--out", tmp_path, "--json")[0])
    hybrid, levels = summary["eval"]["hybrid"], summary["by_difficulty"]["hybrid"]
    assert hybrid["accuracy"] > max(0.93, summary["eval"]["random"]["accuracy"])
    assert hybrid["tokens"] == pytest.approx(summary["budget"], rel=0.15)
    assert levels["1"]["think_share"] < 0.3
    assert levels["8"]["think_share"] > 0.8


@pytest.mark.skipif(not GSM8K.exists(), reason="needs GSM8K's train.jsonl")
def test_a_pretrained_model_with_lora_runs_on_gsm8k(tmp_path):
    small = ["steps=1", "warmup.max_pairs=24", "rollout.prompts=2", "rollout.max_tokens=32", "eval.problems=2"]
    output, _ = finish(
        "train", "mago-cpu", "task.name=gsm8k", f"task.data={GSM8K}", *small, "--out", tmp_path, "--json"
    )
    losses = [row["loss"] for row in rows(tmp_path / "warmup.jsonl")]
    assert losses[-1] < losses[0]
    assert json.loads(output)["export_logprob_gap"] < 1e-4
