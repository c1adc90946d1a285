"""Read a recipe: a shipped name or a YAML file, with `key=value` overrides."""

import reprlib
from collections.abc import Iterator, Mapping, Sequence
from difflib import get_close_matches
from pathlib import Path
from typing import Any

import yaml
from pydantic import BaseModel, ValidationError

from paretrain.core import UserError
from paretrain.settings import Recipe

SHIPPED = Path(__file__).parents[1] / "recipes"
MAX_BYTES = 2**16


def shipped() -> dict[str, Path]:
    return {path.stem: path for path in sorted(SHIPPED.glob("*.yaml"))}


def recipes(name: str | None = None) -> str:
    """The shipped recipes with a line on each, or the text of the one that is named."""
    if name is not None:
        return _find(name).read_text("utf-8").rstrip()
    headlines = {name: path.read_text("utf-8").splitlines()[0].lstrip("# ") for name, path in shipped().items()}
    return "\n".join(f"{name:12}{headline}" for name, headline in headlines.items())


def load(recipe: str | Path, overrides: Sequence[str] = ()) -> Recipe:
    return build(read(_find(str(recipe))), overrides)


def build(values: Mapping[str, Any], overrides: Sequence[str] = ()) -> Recipe:
    """A recipe from dotted keys."""
    known = [key for key, _ in fields()]
    nested: dict[str, Any] = {"task": {}}
    for key, value in {**values, **dict(map(_override, overrides))}.items():
        if key not in known:
            raise UserError(f"unknown key {key}; {_suggestion(key, known)}")
        section, _, name = key.rpartition(".")
        (nested.setdefault(section, {}) if section else nested)[name] = value
    try:
        return Recipe.model_validate(nested)
    except ValidationError as error:
        raise UserError(_explain(error.errors()[0])) from None


def fields() -> Iterator[tuple[str, Any]]:
    """Every dotted key, with its pydantic field."""
    for name, field in Recipe.model_fields.items():
        if isinstance(field.annotation, type) and issubclass(field.annotation, BaseModel):
            yield from ((f"{name}.{key}", inner) for key, inner in field.annotation.model_fields.items())
        else:
            yield name, field


def flatten(nested: Mapping[Any, Any]) -> Iterator[tuple[str, Any]]:
    for name, value in nested.items():
        if isinstance(value, dict):
            yield from ((f"{name}.{key}", inner) for key, inner in value.items())
        else:
            yield str(name), value


class _Loader(yaml.BaseLoader):
    """Leaves every value as text for its key's type to read, as on the command line, and refuses a repeated key."""

    def construct_scalar(self, node: Any) -> Any:
        return _null_or(node.value) if node.style is None else node.value

    def construct_mapping(self, node: Any, deep: bool = False) -> Any:
        mapping = super().construct_mapping(node, deep)
        if len(mapping) < len(node.value):
            _refuse_repeats([str(key.value) for key, _ in node.value])
        return mapping


def read(path: Path) -> dict[str, Any]:
    """The dotted keys of a YAML file."""
    if path.stat().st_size > MAX_BYTES:
        raise UserError(f"{path} is over {MAX_BYTES // 1024} KiB, too large for a recipe; is it a data file?")
    try:
        nested = yaml.load(path.read_text("utf-8-sig"), _Loader)
    except (yaml.YAMLError, OSError, UnicodeDecodeError, RecursionError) as error:
        raise UserError(f"{path} cannot be read as UTF-8 YAML: {' '.join(str(error).split())}") from None
    if not isinstance(nested, dict):
        raise UserError(f"{path} holds no `key: value` lines; `paretrain recipes demo` prints a recipe to start from")
    sections = {key.split(".")[0] for key, _ in fields() if "." in key}
    entries = [(key, value) for key, value in flatten(nested) if not (key in sections and value is None)]
    _refuse_repeats([key for key, _ in entries])
    return dict(entries)


def _refuse_repeats(keys: list[str]) -> None:
    seen = set()
    for key in keys:
        if key in seen:
            raise UserError(f"the recipe sets {key} twice; keep one")
        seen.add(key)


def _find(name: str) -> Path:
    if name in shipped():
        return shipped()[name]
    if not Path(name).expanduser().is_file():
        raise UserError(f"there is no recipe file {name}; the shipped recipes are {', '.join(shipped())}")
    return Path(name).expanduser()


def _override(text: str) -> tuple[str, str | None]:
    key, equals, value = text.partition("=")
    if not equals:
        raise UserError(f"{text!r} is not a setting; write key=value, such as steps=100")
    return key.strip(), _null_or(value)


def _null_or(text: str) -> str | None:
    return None if text.lower() in ("", "~", "null", "none") else text


def _suggestion(key: str, known: list[str]) -> str:
    inside = [name for name in known if name.startswith(f"{key}.") or name.endswith(f".{key}")]
    close = inside[:3] or get_close_matches(key.lower(), known, n=1)
    return f"did you mean {' or '.join(close)}?" if close else "docs/recipes.md lists every key"


def _explain(error: Any) -> str:
    key = ".".join(map(str, error["loc"]))
    if error["type"] == "value_error":
        return str(error["ctx"]["error"])
    if error["type"] == "missing":
        return f"{key} is not set; add it to the recipe or give {key}=..."
    return f"{key} cannot be {reprlib.repr(error['input'])}: {error['msg'].replace('Input should', 'it should', 1)}"
