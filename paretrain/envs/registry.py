"""The tasks, by name."""

from collections.abc import Callable

from paretrain.envs.arithmetic import Arithmetic, Sums
from paretrain.envs.gsm8k import Gsm8k
from paretrain.envs.task import Task

TASKS: dict[str, Callable[[], Task]] = {"arithmetic": Arithmetic, "sums": Sums, "gsm8k": Gsm8k}
