"""The commands as a user types them, each on the private Ray that it starts."""

import json
import shutil

import pyarrow.parquet as pq
import pytest

import paretrain
from tests.runs.helpers import SMALL, finish, rows


def test_the_table_goes_to_standard_output_and_progress_to_standard_error(unbroken):
    _, output, errors = unbroken
    assert "unseen problems" in output.splitlines()[0]
    assert all(f"\n{label} " in output for label in ("before", "hybrid", "always think", "hybrid - before"))
    assert "mago 30/30" in errors


def test_the_summary_is_the_mean_of_stored_samples_on_unseen_problems(unbroken):
    run = unbroken[0]
    summary = json.loads((run / "summary.json").read_text())
    samples = pq.read_table(run / "samples" / "eval.parquet").to_pandas()
    assert (summary["format"], summary["method"], summary["steps"]) == (1, "mago", 30)
    for arm in ("before", "hybrid", "think", "short"):
        own = samples[samples.arm == arm]
        expected = {
            "accuracy": own.accuracy.mean(),
            "tokens": own.tokens.mean(),
            "think_share": (own["mode"] == "think").mean(),
        }
        assert {name: summary["eval"][arm][name] for name in expected} == pytest.approx(expected)
    assert (summary["eval"]["think"]["think_share"], summary["eval"]["short"]["think_share"]) == (1, 0)
    trained = pq.read_table(sorted((run / "samples").glob("step-*")))["problem"].to_pylist()
    assert set(trained) <= set(json.loads((run / "trained_on.json").read_text()))
    assert not set(samples.problem) & set(json.loads((run / "trained_on.json").read_text()))


def test_every_step_logs_its_measures_and_the_sampler_keeps_up_with_the_learner(unbroken):
    metrics, timings = rows(unbroken[0] / "metrics.jsonl"), rows(unbroken[0] / "timings.jsonl")
    assert [row["step"] for row in metrics] == list(range(1, 31))
    measures = ("accuracy", "efficiency", "calibration", "tokens", "kl", "entropy", "logprob_gap")
    wanted = {prefix + name for prefix in ("", "think/", "short/") for name in measures}
    assert all(row.keys() >= wanted | {"loss", "grad_norm", "think_share", "weight/accuracy"} for row in metrics)
    assert timings[-1].keys() >= {"rollout", "score", "weigh", "learn", "send_weights"}
    updated = [row for row in metrics if row["trained_groups"]]
    assert max(row["logprob_gap"] for row in updated) < 1e-5
    assert updated[-1]["kl"] > 1e-4


def test_the_same_command_on_a_finished_run_prints_its_result_again(unbroken):
    run = unbroken[0]
    written = (run / "summary.json").stat().st_mtime_ns
    assert paretrain.train(*SMALL, out=run) == json.loads((run / "summary.json").read_text())
    assert (run / "summary.json").stat().st_mtime_ns == written


@pytest.mark.parametrize(("change", "cause"), [("seed=1", "seed=0, not 1"), ("steps=3", "already taken 30 steps")])
def test_another_recipe_cannot_overwrite_a_run(unbroken, change, cause):
    with pytest.raises(paretrain.UserError, match=cause):
        paretrain.train(*SMALL, change, out=unbroken[0])


def test_eval_of_the_exported_model_gives_the_runs_own_figures(unbroken):
    run = unbroken[0]
    again = json.loads(finish("eval", run, "--json")[0])["eval"]
    for arm, means in json.loads((run / "summary.json").read_text())["eval"].items():
        assert arm == "before" or again[arm] == pytest.approx(means, abs=1e-4)


@pytest.mark.parametrize("mode", ["think", "short"])
def test_generate_answers_in_the_mode_asked_for(unbroken, mode):
    result = paretrain.generate(unbroken[0], "0+3-1=", "eval.temperature=0", mode=mode)
    assert result.mode == mode
    assert 0 < result.think_probability < 1
    assert result.answer.isdigit() if mode == "short" else result.reasoning


@pytest.mark.slow
def test_a_finished_run_goes_on_for_more_steps_on_other_workers(unbroken, tmp_path):
    run = shutil.copytree(unbroken[0], tmp_path / "moved")
    finish("train", *SMALL, "steps=33", "eval.problems=80", "learner.workers=2", "learner.zero=3", "--out", run)
    metrics = rows(run / "metrics.jsonl")
    assert metrics[:30] == rows(unbroken[0] / "metrics.jsonl")
    assert [row["step"] for row in metrics[30:]] == [31, 32, 33]
    assert json.loads((run / "summary.json").read_text())["steps"] == 33
