import runpy
from pathlib import Path

DOCS = Path(__file__).parents[2] / "docs"


def test_the_table_of_recipe_keys_is_the_one_that_the_types_give():
    generated = runpy.run_path(str(DOCS / "recipe_keys.py"))["page"]()
    assert (DOCS / "recipes.md").read_text() == generated, "run: python docs/recipe_keys.py"
