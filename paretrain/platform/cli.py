"""The command line: a thin wrapper on the public function of each command's name."""

import json
import re
import sys
from pathlib import Path
from typing import Annotated, Any, Literal

from cyclopts import App, CycloptsError, Parameter

import paretrain

app = App(name="paretrain", help=paretrain.__doc__, default_parameter=Parameter(negative=()), help_format="markdown")

AsJson = Annotated[bool, Parameter(name="--json", help="Print the summary as JSON.")]


@app.command
def recipes(name: str | None = None, /) -> None:
    """List the shipped recipes, or print one to edit."""
    print(paretrain.recipes(name))


@app.command
def train(recipe: str, /, *overrides: str, out: Path, as_json: AsJson = False) -> None:
    """Train a model. The same command again resumes.

    Args:
        recipe: A shipped recipe's name or a YAML file.
        overrides: Recipe keys, as key=value.
        out: The run folder.
    """
    _show(paretrain.train(recipe, *overrides, out=out), as_json)


@app.command
def eval(
    model: str, /, *overrides: str, task: str | None = None, data: Path | None = None, as_json: AsJson = False
) -> None:
    """Measure a model on a task.

    Args:
        model: A run, a model folder or a hub id.
        overrides: Sampling keys of a recipe, as key=value.
        task: By default, the run's own.
        data: A file of problems to use in place of the task's test problems.
    """
    _show(paretrain.eval(model, *overrides, task=task, data=data), as_json)


@app.command
def generate(
    model: str, prompt: str, /, *overrides: str, mode: Literal["think", "short"] | None = None, task: str | None = None
) -> None:
    """Try a model: the mode that it chooses, and its answer.

    Args:
        model: A run, a model folder or a hub id.
        prompt: What to ask.
        overrides: Sampling keys of a recipe, as key=value.
        mode: Force a mode.
        task: Word the prompt as this task does.
    """
    result = paretrain.generate(model, prompt, *overrides, mode=mode, task=task)
    chance = "" if result.think_probability is None else f" (p(think) = {result.think_probability:.2f})"
    print(f"mode: {result.mode}{chance}, {result.tokens} tokens")
    if result.reasoning:
        print(f"reasoning: {_printable(result.reasoning)}")
    print("no answer: the response did not finish" if result.answer is None else f"answer: {_printable(result.answer)}")


def _show(summary: dict[str, Any], as_json: bool) -> None:
    from paretrain.platform.display import render

    print(json.dumps(summary, indent=2) if as_json else render(summary))


def _printable(text: str) -> str:
    """A model's control characters must not drive the terminal."""
    return re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", lambda match: repr(match[0])[1:-1], text.strip())


def main() -> None:
    try:
        app(sys.argv[1:], exit_on_error=False, print_error=False)
    except (CycloptsError, paretrain.UserError, paretrain.TrainingError) as error:
        print(f"paretrain: {_printable(' '.join(str(error).split()))}", file=sys.stderr)
        sys.exit(1 if isinstance(error, paretrain.TrainingError) else 2)
