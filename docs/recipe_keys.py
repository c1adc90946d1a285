"""Rewrite the table of keys in recipes.md from the types: `python docs/recipe_keys.py`."""

import json
from pathlib import Path
from typing import Literal, get_args, get_origin

from paretrain.platform.recipe import fields

PAGE = Path(__file__).with_name("recipes.md")
HEADER = "| Key | Default | Meaning |\n|---|---|---|\n"


def page() -> str:
    rows = []
    for key, field in fields():
        default = "required" if field.is_required() else f"`{json.dumps(field.default).strip(chr(34))}`"
        choices = get_args(field.annotation) if get_origin(field.annotation) is Literal else ()
        listed = f" One of {', '.join(f'`{choice}`' for choice in choices)}." if choices else ""
        rows.append(f"| `{key}` | {default} | {field.description}{listed} |\n")
    return PAGE.read_text("utf-8").partition(HEADER)[0] + HEADER + "".join(rows)


if __name__ == "__main__":
    PAGE.write_text(page(), "utf-8")
