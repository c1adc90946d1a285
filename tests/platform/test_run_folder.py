import json
from contextlib import suppress

import pytest
import yaml

from paretrain.core import UserError
from paretrain.platform import recipe as recipes
from paretrain.platform.checkpoints import Checkpoints
from paretrain.platform.files import atomically
from paretrain.platform.run_folder import RunFolder


def save(checkpoints, step, keep=2):
    with checkpoints.writing(checkpoints.of_step(step), {"at": step}, keep) as folder:
        (folder / "tensors").write_bytes(b"x" * 100)


def test_a_failed_save_leaves_the_checkpoint_before_it(tmp_path):
    checkpoints = Checkpoints(tmp_path)
    save(checkpoints, 1, keep=1)
    with pytest.raises(OSError, match="full"), checkpoints.writing(checkpoints.of_step(2), {"at": 2}, keep=1):
        raise OSError("the disk is full")
    assert checkpoints.newest(pytest.fail).state["at"] == 1
    save(checkpoints, 3, keep=1)
    assert [path.name for path in tmp_path.iterdir()] == ["step-000003"]


def test_a_damaged_checkpoint_is_named_and_passed_over(tmp_path):
    checkpoints, notices = Checkpoints(tmp_path), []
    for step in (1, 2, 3):
        save(checkpoints, step)
    (checkpoints.of_step(3) / "tensors").write_bytes(b"x")
    assert checkpoints.newest(notices.append).state["at"] == 2
    assert "step-000003" in notices[0]
    (checkpoints.of_step(2) / "state.json").write_text("{")
    with pytest.raises(UserError, match="every checkpoint"):
        checkpoints.newest(notices.append)


def test_two_commands_cannot_hold_one_folder(tmp_path):
    with RunFolder(tmp_path).claimed():
        with pytest.raises(UserError, match="another command"), RunFolder(tmp_path).claimed():
            pass
        assert RunFolder(tmp_path).exists()


def test_a_changed_recipe_is_refused_by_name_once_there_is_something_to_lose(tmp_path):
    run, other = RunFolder(tmp_path), recipes.load("demo", ["learner.lr=0.5"])
    run.begin(recipes.load("demo"), "commit", {"the data": "a"}, [], {})
    run.check_recipe(other)
    save(run.checkpoints, 1)
    run.check_recipe(recipes.load("demo", ["steps=999", "learner.workers=2", "learner.zero=3"]))
    assert run.revision() == "commit"
    (tmp_path / "recipe.yaml").write_text(yaml.safe_dump(other.model_dump()))
    with pytest.raises(UserError, match=r"learner\.lr"):
        run.check_recipe(other)
    with pytest.raises(UserError, match="the data changed"):
        run.check_inputs({"the data": "b"})


def test_rows_after_the_checkpoint_go_and_nan_is_written_as_null(tmp_path):
    run, recipe = RunFolder(tmp_path), recipes.load("demo")
    run.begin(recipe, None, {}, [], {})
    run.append("metrics", {"step": 1, "loss": float("nan")})
    sizes = run.log_sizes()
    run.append("metrics", {"step": 2, "loss": 1.0})
    run.begin(recipe, None, {}, [], sizes)
    assert json.loads((tmp_path / "metrics.jsonl").read_text()) == {"step": 1, "loss": None}


def test_a_finished_run_that_goes_on_keeps_its_results_and_the_users_files(tmp_path):
    run = RunFolder(tmp_path)
    for text in ("first", "second"):
        run.model.mkdir()
        (run.model / "README.md").write_text(text)
        run.summary.write_text(text)
        run.begin(recipes.load("demo"), None, {}, [], {})
    assert not run.summary.exists()
    assert (tmp_path / "earlier/1/model/README.md").read_text() == "first"
    assert (tmp_path / "earlier/2/summary.json").read_text() == "second"


def test_ctrl_c_before_a_run_begins_leaves_no_folder(tmp_path):
    run = RunFolder(tmp_path / "run")
    with suppress(KeyboardInterrupt), run.claimed(), atomically(run.base) as folder:
        folder.mkdir()
        raise KeyboardInterrupt
    assert not run.path.exists()
