"""`paretrain generate`: try a model on one prompt, in this process."""

from dataclasses import dataclass, replace
from pathlib import Path

from paretrain.core import CLOSE, Mode, UserError
from paretrain.envs.registry import TASKS
from paretrain.models.source import locate
from paretrain.platform.evaluate import sampling_recipe
from paretrain.platform.run_folder import model_folder


@dataclass(frozen=True)
class Generation:
    mode: Mode
    think_probability: float | None
    """None for a model without modes."""
    reasoning: str
    """With no answer, all that the model wrote."""
    answer: str | None
    """What follows the reasoning. None if the response was cut off or its reasoning never closed."""
    tokens: int


def generate(
    model: str | Path, prompt: str, *overrides: str, mode: Mode | None = None, task: str | None = None
) -> Generation:
    """Answer `prompt` as it is, or as the question of `task`. The model chooses its mode unless `mode` is given."""
    if not prompt.strip():
        raise UserError("the prompt is empty; give a question")
    recipe = sampling_recipe(str(model), overrides, task or next(iter(TASKS)))
    source = locate(model_folder(str(model)))

    import torch

    from paretrain.actors.placement import resolve_precision
    from paretrain.actors.rollout import RolloutWorker
    from paretrain.models.engine import Request
    from paretrain.models.support import check_config
    from paretrain.platform.job import eval_sampling, open_chat

    chat = open_chat(source, recipe)
    if mode and not chat.modes:
        raise UserError(f"{model} has no think and short modes; drop --mode, or train it first")
    [ids] = chat.prompts([TASKS[task]().prompt(prompt) if task else prompt])
    check_config(chat.config, len(ids) + recipe.rollout.max_tokens)
    gpu = torch.cuda.is_available()
    worker = RolloutWorker(gpu, None, recipe.rollout.cache_gb)
    worker.load(chat.spec(resolve_precision(recipe.learner.precision, gpu)))
    [[candidate]] = worker.generate([Request(ids, [recipe.seed])], replace(eval_sampling(recipe), mode=mode))
    reading = chat.reader().read(candidate)
    think = candidate.think_probability(chat.modes.choice) if chat.modes else None
    reasoning = reading.text[: reading.answer_start].removesuffix(CLOSE)
    return Generation(reading.mode, think, reasoning, reading.answer, len(candidate.tokens))
