"""Everything that can be settled before Ray starts: the tokenizer, the modes and the encoded problems."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from math import ceil

from paretrain.actors.process import settle
from paretrain.algorithms.targets import EncodedPair
from paretrain.core import MODES, OPEN, SHORT, Pair, Problem, Prompted, UserError, stable_hash
from paretrain.envs.task import Splits, Task
from paretrain.models.chat import DEDICATED, NATIVE, Chat, Style
from paretrain.models.engine import Sampling
from paretrain.models.source import Source
from paretrain.models.spec import ModelSpec, Modes, Precision
from paretrain.models.support import check_config
from paretrain.settings import Recipe

Notify = Callable[[str], None]


@dataclass(frozen=True)
class Job:
    recipe: Recipe
    task: Task
    chat: Chat
    modes: Modes
    untouched: Chat
    """The model's format as the user gave it."""
    train: list[Prompted]
    validation: list[Prompted]
    test: list[Prompted]
    pairs: list[EncodedPair]
    warmup_steps: int

    def spec(self, precision: Precision) -> ModelSpec:
        learner = self.recipe.learner
        return replace(
            self.chat.spec(precision), lora_rank=learner.lora_rank, lora_alpha=learner.lora_alpha, seed=self.recipe.seed
        )

    @cached_property
    def fingerprints(self) -> dict[str, str]:
        """Of what a resumed run must find unchanged. The keys are for the message."""
        parts = {
            "the model": (self.chat.source.identity(), self.modes),
            "the task's data": [(problem.prompt, problem.answer) for problem, _ in self.train],
            "the warm-up's data": self.pairs,
        }
        return {name: f"{stable_hash(part):016x}" for name, part in parts.items()}

    def test_fingerprint(self) -> str:
        return f"{stable_hash([(problem.prompt, problem.answer) for problem, _ in self.test]):016x}"


def prepare(
    recipe: Recipe, source: Source, task: Task, splits: Splits, pairs: list[Pair] | None, notify: Notify
) -> Job:
    """`pairs` are from the user's file, if there is one."""
    untouched, chat = (Chat(source, recipe.modes.chat) for _ in range(2))
    if untouched.exported:
        untouched.add_modes()
    modes = add_modes(chat, recipe)
    train = encode(chat, splits.train, recipe, "training", notify)
    validation, test = (
        encode(chat, problems, recipe, name, notify)[: recipe.eval.problems]
        for name, problems in (("validation", splits.validation), ("test", splits.test))
    )
    epochs = recipe.warmup.epochs
    if epochs is None:
        epochs = 0 if pairs is None and chat.style == chat.own_style else 1
    if pairs is None:
        pairs = [problem.worked for problem, _ in train if problem.worked]
    encoded = _encode_pairs(chat, pairs, recipe, notify) if epochs else []
    lengths = [len(prompt) + recipe.rollout.max_tokens for _, prompt in train + validation + test]
    check_config(chat.config, max(lengths + [len(prompt) + len(responses["think"]) for prompt, responses in encoded]))
    steps = ceil(epochs * len(encoded) / recipe.warmup.batch)
    return Job(recipe, task, chat, modes, untouched, train, validation, test, encoded, steps)


def open_chat(source: Source, recipe: Recipe) -> Chat:
    """For sampling alone: with the modes that the model has or that the user names, and with none otherwise."""
    settle()
    chat = Chat(source, recipe.modes.chat)
    if chat.own_style or recipe.modes.think:
        add_modes(chat, recipe)
    return chat


def add_modes(chat: Chat, recipe: Recipe) -> Modes:
    think, short = recipe.modes.think, recipe.modes.short
    close = (DEDICATED if (think, short) == (OPEN, SHORT) else chat.own_style or NATIVE).close
    modes = chat.add_modes(Style(think, short, close) if think and short else None)
    least = max(len(modes.think), len(modes.short)) + 2
    if recipe.rollout.max_tokens < least:
        raise UserError(
            f"rollout.max_tokens leaves no room for an answer after the mode prefix; set it to {least} or more"
        )
    if (recipe.method.mean_tokens or least) < len(modes.short) + 2:
        raise UserError(f"no answer is shorter than {len(modes.short) + 2} tokens; raise method.mean_tokens")
    if recipe.learner.mode_lr is not None and not modes.dedicated:
        raise UserError("learner.mode_lr needs modes with a token each, and this model's are text; set it to null")
    return modes


def encode(chat: Chat, problems: Sequence[Problem], recipe: Recipe, name: str, notify: Notify) -> list[Prompted]:
    limit = recipe.rollout.max_prompt_tokens
    prompts = chat.prompts([problem.prompt for problem in problems])
    kept = [(problem, prompt) for problem, prompt in zip(problems, prompts, strict=True) if len(prompt) <= limit]
    if not kept:
        raise UserError(f"no {name} problem has a prompt of {limit} tokens or fewer; raise rollout.max_prompt_tokens")
    if len(kept) < len(problems):
        count = f"{len(problems) - len(kept)} of {len(problems)}"
        notify(f"{count} {name} problems are left out: over rollout.max_prompt_tokens")
    return kept


def eval_sampling(recipe: Recipe) -> Sampling:
    return Sampling(recipe.rollout.max_tokens, recipe.eval.temperature, recipe.eval.top_p)


def _encode_pairs(chat: Chat, pairs: list[Pair], recipe: Recipe, notify: Notify) -> list[EncodedPair]:
    if not pairs:
        raise UserError("there are no warm-up pairs; add worked solutions, set warmup.data, or set warmup.epochs=0")
    pairs = pairs[: recipe.warmup.max_pairs]
    columns = chat.prompts([pair.prompt for pair in pairs]), *(chat.responses(pairs, mode) for mode in MODES)
    kept: list[EncodedPair] = [
        (prompt, {"think": think, "short": short})
        for prompt, think, short in zip(*columns, strict=True)
        if len(prompt) <= recipe.rollout.max_prompt_tokens and max(len(think), len(short)) <= recipe.warmup.max_tokens
    ]
    if not kept:
        raise UserError("every warm-up pair is too long; raise warmup.max_tokens or rollout.max_prompt_tokens")
    if len(kept) < len(pairs):
        notify(
            f"{len(pairs) - len(kept)} of {len(pairs)} warm-up pairs are left out: "
            "over warmup.max_tokens or rollout.max_prompt_tokens"
        )
    return kept
