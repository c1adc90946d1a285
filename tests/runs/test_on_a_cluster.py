"""The Python functions, on a Ray that is running already."""

import csv
import json
import time
from contextlib import closing

import pyarrow.parquet as pq
import pytest
import ray
from transformers import AutoTokenizer

import paretrain
from paretrain.actors.learners import Learners
from paretrain.actors.pools import Pools
from paretrain.core import Problem
from paretrain.envs.arithmetic import Arithmetic
from paretrain.models.chat import Chat
from paretrain.models.engine import Sampling
from paretrain.models.source import locate
from paretrain.platform.cluster import connected, private_ray
from paretrain.settings import LearnerSettings
from tests import tiny
from tests.runs.helpers import SMALL, rows


@pytest.fixture(scope="module", autouse=True)
def cluster():
    with private_ray(cpus=6):
        yield


def write_csv(path, header, lines):
    with path.open("w", newline="") as file:
        csv.writer(file).writerows([header, *lines])
    return path


def test_a_model_that_thinks_keeps_its_format_through_a_users_files_on_two_of_each_worker(tmp_path):
    model = tiny.create(tmp_path / "model", "qwen3", "qwen3", tied=True, spare_rows=5)
    questions = [(f"Is {number} odd?", number % 2) for number in range(120)]
    data = write_csv(tmp_path / "data.csv", ["Question", "Answer"], [*questions, ("long " * 99, 1)])
    pairs = write_csv(tmp_path / "pairs.csv", ["question", "long", "short"], [(q, "hm", a) for q, a in questions])
    recipe = [
        *("mago-cpu", f"model={model}", "task.name=gsm8k", f"task.data={data}", f"warmup.data={pairs}", "steps=3"),
        *("warmup.epochs=2", "warmup.lr=1e-2", "method.token_share=0.5", "rollout.max_tokens=16", "eval.problems=8"),
        *(
            "rollout.max_prompt_tokens=99",
            "rollout.workers=2",
            "scorer.workers=2",
            "learner.workers=2",
            "learner.zero=3",
        ),
        *("learner.lora_rank=null", "learner.mode_lr=null", "learner.activation_checkpointing=true", "learner.lr=1e-3"),
    ]
    summary = paretrain.train(*recipe, out=tmp_path / "run")

    assert all(row["trained_groups"] and row["logprob_gap"] < 1e-4 for row in rows(tmp_path / "run" / "metrics.jsonl"))
    assert 4 < summary["budget"] <= 8
    notices = " ".join(summary["notices"])
    assert "over rollout.max_prompt_tokens" in notices
    assert "their problems are held out" in notices
    tokenizer = AutoTokenizer.from_pretrained(tmp_path / "run" / "model")
    assert len(tokenizer) == len(AutoTokenizer.from_pretrained(model))
    for sample in pq.read_table(tmp_path / "run" / "samples" / "eval.parquet").to_pylist():
        opening = {"think": "<think>\n", "short": "<think>\n\n</think>\n\n"}.get(sample["arm"], "")
        assert tokenizer.decode(sample["token_ids"]).startswith(opening)

    again = paretrain.eval(tmp_path / "run", "eval.problems=null", data=data)
    assert again["problems"] == len(questions) - len(json.loads((tmp_path / "run" / "trained_on.json").read_text())) + 1
    assert any("run trained on them" in notice for notice in again["notices"])

    write_csv(data, ["Question", "Answer"], [(question, answer + 1) for question, answer in questions])
    with pytest.raises(paretrain.UserError, match="the task's data changed"):
        paretrain.train(*recipe, "steps=4", out=tmp_path / "run")


def test_samples_differ_by_step_prompt_and_index_but_not_by_the_number_of_workers(tmp_path):
    chat = Chat(locate(str(tiny.create(tmp_path))))
    same_prompt = [(Problem("p", "?", "1"), [5, 6, 7])] * 4
    sampled = {}
    for workers in (1, 2):
        with connected(0, workers, 1) as placement, closing(Pools(placement, 1)) as pools:
            pools.load(chat.spec("fp32"), Arithmetic(), chat.reader())
            steps = [pools.sample(same_prompt, 4, Sampling(8, 1.0), seed) for seed in (1, 2)]
        sampled[workers] = [tuple(candidate.tokens) for groups in steps for group in groups for candidate in group]
    assert sampled[1] == sampled[2]
    assert len(set(sampled[1])) == 32


def test_a_request_that_the_cluster_cannot_meet_is_refused_with_need_against_supply(tmp_path):
    with pytest.raises(paretrain.UserError, match=r"needs 8 CPUs.*has 6"):
        paretrain.train(*SMALL, "learner.workers=8", out=tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_a_cluster_that_other_work_holds_is_not_waited_for_without_end(monkeypatch):
    monkeypatch.setattr("paretrain.platform.cluster.BUSY_SECONDS", 1)
    other_work = ray.util.placement_group([{"CPU": 5}])
    assert other_work.wait(60)
    while ray.available_resources().get("CPU", 0) > 1:
        time.sleep(0.05)
    with pytest.raises(paretrain.UserError, match="needs 3 CPUs, but other work"), connected(1, 1, 1):
        pass
    ray.util.remove_placement_group(other_work)


@pytest.mark.slow
def test_a_rank_that_cannot_see_the_run_folder_stops_the_run(tmp_path):
    spec = Chat(locate(str(tiny.create(tmp_path)))).spec("fp32")
    with (
        pytest.raises(paretrain.UserError, match="storage that all nodes share"),
        connected(1, 0, 0) as placement,
        Learners(spec, LearnerSettings(), placement, tmp_path / "on another node") as learners,
    ):
        learners.save(tmp_path)


def test_a_gap_beyond_tolerance_stops_the_run_before_a_checkpoint_holds_the_update(tmp_path):
    with pytest.raises(paretrain.TrainingError, match="log-probs differ"):
        paretrain.train(*SMALL, "rollout.max_logprob_gap=1e-12", "checkpoint.every=1", out=tmp_path)
    assert max(path.name for path in (tmp_path / "checkpoints").glob("step-*")) == "step-000000"
    assert not (tmp_path / "summary.json").exists()
    everything = ray.util.placement_group([{"CPU": 6}])  # can be placed only if the failed run let go of all it held
    assert everything.wait(60)
    ray.util.remove_placement_group(everything)


@pytest.mark.slow
def test_a_refusal_in_a_rollout_worker_reaches_the_user_as_one_line(tmp_path):
    model = tiny.create(tmp_path, "gpt_oss", num_local_experts=2, num_experts_per_tok=1)
    with pytest.raises(paretrain.UserError, match=r"^the architecture gpt_oss[^\n]*$"):
        paretrain.eval(model, "eval.problems=2", "rollout.max_tokens=8", task="arithmetic")
