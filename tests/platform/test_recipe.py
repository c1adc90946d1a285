from contextlib import suppress

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from paretrain.core import UserError
from paretrain.platform import recipe as recipes
from tests.algorithms.helpers import seeded

CLEAN = "model: scratch\nsteps: 7\ntask:\n  name: arithmetic\nlearner:\n  lr: 0.0001\n  offload: true\n"
KEYS = [key for key, _ in recipes.fields()]


def load_text(folder, text, *overrides):
    (folder / "recipe.yaml").write_bytes(text if isinstance(text, bytes) else text.encode())
    return recipes.load(folder / "recipe.yaml", overrides)


@pytest.mark.parametrize("name", recipes.shipped())
def test_a_printed_or_stored_recipe_loads_as_the_shipped_one(name, tmp_path):
    shipped = recipes.load(name, ["modes.think=null\n", "modes.short=1e3"])
    assert load_text(tmp_path, yaml.safe_dump(shipped.model_dump())) == shipped
    assert load_text(tmp_path, recipes.recipes(name)) == recipes.load(name)
    assert name in recipes.recipes()


def test_overrides_are_read_by_their_keys_types():
    recipe = recipes.load(
        "demo", ["learner.lr=1e-5", "method.mean_tokens=null", "modes.think=a: b=c", "modes.short=no"]
    )
    assert (recipe.learner.lr, recipe.method.mean_tokens, recipe.modes.think) == (1e-5, None, "a: b=c")
    assert recipe.modes.short == "no"


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("0.0001", "1e-4").replace("true", "Yes").replace("7", "'7'"),
        CLEAN.replace("task:\n  name", "task.name") + "\n\nmethod:\n  # name: grpo\n",
        CLEAN.replace("7", "007").replace("arithmetic", "Arithmetic"),
    ],
)
def test_a_recipe_as_people_type_it_means_the_same(text, tmp_path):
    assert load_text(tmp_path, text) == load_text(tmp_path, CLEAN)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (CLEAN + "steps: 8\n", "steps twice"),
        (CLEAN + "learner:\n  zero: 1\n", "learner twice"),
        (CLEAN + "learner.lr: 1\n", "learner.lr twice"),
        (CLEAN.replace("  lr", "\tlr"), "line 6"),
        (CLEAN.replace("task:\n  name:", "task:"), "did you mean task.name"),
        (CLEAN.replace("model: scratch\n", ""), "model is not set"),
        (CLEAN.encode("utf-16"), "UTF-8"),
        ("", "holds no"),
        ("steps: " + "[" * 5000, "cannot be read"),
        ("#" * 70_000, "too large"),
    ],
    ids=range(10),
)
def test_a_bad_file_is_refused_in_one_line(text, cause, tmp_path):
    with pytest.raises(UserError, match=cause) as error:
        load_text(tmp_path, text)
    assert "\n" not in str(error.value)


@seeded
@given(st.lists(st.tuples(st.sampled_from(KEYS) | st.text(max_size=8), st.text(max_size=6) | st.floats().map(str))))
def test_any_overrides_give_a_recipe_that_can_be_stored_or_a_user_error(pairs):
    with suppress(UserError):
        recipe = recipes.load("demo", [f"{key}={value}" for key, value in pairs])
        assert recipes.build(dict(recipes.flatten(recipe.model_dump()))) == recipe
