"""A mistake gets one line and exit status 2, before Ray starts, and changes nothing on disk."""

import json
import os
import subprocess
import sys

import pytest

from paretrain.platform.cli import main
from tests import tiny

GSM8K = ["mago-cpu", "model=scratch", "task.name=gsm8k"]


@pytest.fixture
def refusal(monkeypatch, capsys, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("paretrain.platform.cluster.private_ray", lambda *_: pytest.fail("Ray was started"))

    def run(*arguments):
        before = {path: path.is_file() and path.read_bytes() for path in tmp_path.rglob("*")}
        monkeypatch.setattr(sys, "argv", ["paretrain", *arguments])
        with pytest.raises(SystemExit) as stop:
            main()
        output = capsys.readouterr()
        [line] = [line for line in output.err.splitlines() if line != "preparing"]
        assert (stop.value.code, output.out) == (2, "")
        assert {path: path.is_file() and path.read_bytes() for path in tmp_path.rglob("*")} == before
        return line

    return run


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["dmeo"], "shipped recipes are demo"),
        (["demo", "lerner.zero=2"], "did you mean learner.zero?"),
        (["demo", "steps"], "key=value"),
        (["demo", "learner.zero=4"], "learner.zero cannot be '4'"),
        (["demo", "learner.lr=nan"], "learner.lr cannot be"),
        (["demo", "rollout.samples=1"], "rollout.samples cannot be"),
        (["demo", "rollout.top_p=0.8"], "did you mean"),
        (["demo", "method.mean_tokens=100"], "above rollout.max_tokens"),
        (["demo", "method.mean_tokens=1"], "no answer is shorter"),
        (["demo", "method.token_share=0.5"], "both set"),
        (["demo", "learner.offload=true", "learner.zero=0"], "needs learner.zero"),
        (["demo", "rollout.max_prompt_tokens=2"], "raise rollout.max_prompt_tokens"),
        (["demo", "rollout.max_tokens=5000"], "2048 positions"),
        (["demo", "warmup.max_tokens=2"], "every warm-up pair is too long"),
        (["demo", "modes.think=a", "modes.short=ab"], "never differ"),
        (["demo", "model=./missing"], "no folder ./missing"),
        (["demo", "warmup.data=missing.jsonl"], "missing.jsonl"),
        (GSM8K, "task.data"),
        ([*GSM8K, "task.data=missing.jsonl"], "missing.jsonl"),
    ],
)
def test_train(refusal, arguments, cause):
    assert cause in refusal("train", *arguments, "--out", "new/run")


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["train", "demo"], "--out"),
        (["trian"], "trian"),
        (["recipes", "nope"], "shipped recipes"),
        (["eval", "some/model"], "give --task"),
        (["eval", "./missing", "--task", "arithmetic"], "no folder"),
        (["eval", "./missing", "learner.lr=1", "--task", "arithmetic"], "no bearing"),
        (["generate", ".", "1+1="], "no config.json"),
    ],
)
def test_other_commands(refusal, arguments, cause):
    assert cause in refusal(*arguments)


def test_a_truncated_weights_file_is_named(refusal, tmp_path):
    weights = tiny.create(tmp_path / "model") / "model.safetensors"
    weights.write_bytes(weights.read_bytes()[:-100])
    assert "model.safetensors is damaged" in refusal("train", "demo", "model=model", "--out", "run")


def test_data_without_worked_solutions_names_the_ways_to_warm_up(refusal, tmp_path):
    (tmp_path / "bare.jsonl").write_text("\n".join(json.dumps({"question": f"q{i}", "answer": i}) for i in range(9)))
    assert "set warmup.data" in refusal("train", *GSM8K, "task.data=bare.jsonl", "--out", "run")


@pytest.mark.parametrize("name", ["notes.txt", "recipe.yaml", ".hidden"])
def test_a_folder_that_holds_something_else_is_left_alone(refusal, tmp_path, name):
    (tmp_path / "mine").mkdir()
    (tmp_path / "mine" / name).write_text("model: scratch\n")
    assert "not a run" in refusal("train", "demo", "--out", "mine")
    assert "not a run" in refusal("train", "demo", "--out", f"mine/{name}")


@pytest.mark.parametrize("override", ["stesp=3", "model=nobody/no-such-model", "warmup.data=missing.csv"])
def test_the_common_mistakes_are_found_before_torch_or_ray_is_imported(override, tmp_path):
    command = [
        sys.executable,
        "-X",
        "importtime",
        "-m",
        "paretrain",
        "train",
        "demo",
        override,
        "--out",
        tmp_path / "r",
    ]
    result = subprocess.run(command, capture_output=True, text=True, env=os.environ | {"HF_HUB_OFFLINE": "1"})
    imported = {line.split("|")[-1].strip() for line in result.stderr.splitlines()}
    assert result.returncode == 2
    assert "pydantic" in imported
    assert not {"torch", "ray", "transformers"} & imported
