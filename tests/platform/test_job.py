import json

import pytest

from paretrain.envs.registry import TASKS
from paretrain.models.source import locate
from paretrain.platform import recipe as recipes
from paretrain.platform.job import open_chat
from paretrain.platform.progress import Progress
from paretrain.platform.train import load_task
from tests import tiny


@pytest.mark.parametrize(("name", "question"), [("gsm8k", "How many?"), ("sums", "19 + 7"), ("arithmetic", "1+1=")])
def test_a_prompt_copied_from_samples_is_known_as_its_question_and_so_stays_held_out(name, question):
    task = TASKS[name]()
    prompt = task.prompt(question)
    assert (task.identify(prompt), task.prompt(prompt)) == (task.identify(question), prompt)


def test_what_an_earlier_run_trained_on_is_not_tested_on(tmp_path):
    (tmp_path / "data.jsonl").write_text("\n".join(json.dumps({"question": f"q{i}", "answer": i}) for i in range(99)))
    recipe, progress = recipes.load("demo", ["task.name=gsm8k", f"task.data={tmp_path}/data.jsonl"]), Progress()
    first, *rest = load_task(recipe, set(), progress)[1].test
    assert load_task(recipe, {first.id}, progress)[1].test == rest
    assert progress.notices[0].startswith("1 of")


def test_naming_the_papers_prefixes_gives_each_a_token_even_on_a_model_that_thinks(tmp_path):
    recipe = recipes.load("demo", ["modes.think=<think>", "modes.short=<short>"])
    modes = open_chat(locate(str(tiny.create(tmp_path, style="r1"))), recipe).modes
    assert (modes.dedicated, len(modes.think), len(modes.short)) == (True, 1, 1)
