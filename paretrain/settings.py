"""Every key of a recipe, with its default and its bounds."""

from typing import Annotated, Literal, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, model_validator

Count = Annotated[int, Field(ge=1)]
Positive = Annotated[float, Field(gt=0)]
NonNegative = Annotated[float, Field(ge=0)]
Share = Annotated[float, Field(ge=0, le=1)]
AnyCase = BeforeValidator(lambda value: value.lower() if isinstance(value, str) else value)
Seed = Annotated[int, Field(ge=0, lt=2**32)]

MAX_THINK_PENALTY = 1.9
"""At 2, a right answer with reasoning would be worth no more than a wrong one."""


class Section(BaseModel):
    model_config = ConfigDict(
        extra="forbid", frozen=True, allow_inf_nan=False, coerce_numbers_to_str=True, use_attribute_docstrings=True
    )


class TaskSettings(Section):
    name: Annotated[Literal["arithmetic", "sums", "gsm8k"], AnyCase]
    """Which problems, and how they are graded."""
    data: str | None = None
    """The file of problems. Validation and test problems are held out from it."""
    eval_data: str | None = None
    """A file of test problems, in place of those held out from `task.data`."""


class ModeSettings(Section):
    chat: bool = True
    """Put prompts in the model's chat template, if it has one."""
    think: str | None = None
    """The text that opens a response with reasoning. By default the model's own, or a new `<think>` token."""
    short: str | None = None
    """The text that opens a response without it. By default an empty think block, or a new `<short>` token."""

    @model_validator(mode="after")
    def _both_or_neither(self) -> Self:
        if (self.think is None) != (self.short is None):
            raise ValueError("set both modes.think and modes.short, or neither")
        return self


class MethodSettings(Section):
    name: Annotated[Literal["mago", "degrpo", "grpo"], AnyCase] = "mago"
    """How the mode token is weighed against the rest of a response."""
    think_penalty: Annotated[float, Field(ge=0, le=MAX_THINK_PENALTY)] = 0.1
    """What a right answer loses for thinking (Eq 23). With a budget, the value that it starts from."""
    mean_tokens: Positive | None = None
    """A budget for the mean length of a response, met by moving the think penalty."""
    token_share: Positive | None = None
    """The same budget, as a share of the untouched model's mean length on the validation problems."""
    budget_rate: Positive = 0.01
    """How far the penalty moves in a step, for each unit of relative overspend."""
    budget_damping: NonNegative = 1.0
    """The extra penalty for each unit of recent relative overspend, which keeps the length from swinging."""
    control_weight: NonNegative = 0.001
    """DeGRPO's constant weight on the mode token."""
    clip: Positive = 0.2
    """How far from 1 a token's probability ratio may go before its gradient stops."""
    kl: NonNegative = 0.001
    """The weight of the KL term, against the model after the warm-up."""
    correlation_penalty: NonNegative = 0.1
    """The cost of unequal weights on correlated objectives (Eq 17)."""
    exploration: NonNegative = 0.05
    """The largest step to a trial weight vector (Eq 20)."""
    diversity_target: Positive = 0.5
    """The spread of the frontier at which that step has shrunk by a factor of e (Eq 20)."""
    spacing: NonNegative = 0.2
    """The least distance between two weight vectors of the frontier (Eq 21)."""
    frontier_size: Count = 30
    """The most weight vectors that the frontier keeps."""
    calibration_bins: Annotated[int, Field(ge=1, le=1000)] = 10
    """The confidence bins of the calibration table (Eq 10)."""
    calibration_decay: Share = 0.95
    """How much of its old value a cell of that table keeps (Eq 13)."""

    @model_validator(mode="after")
    def _one_budget(self) -> Self:
        if self.mean_tokens is not None and self.token_share is not None:
            raise ValueError("method.mean_tokens and method.token_share are both set; set one of them to null")
        return self


class WarmupSettings(Section):
    epochs: Annotated[int, Field(ge=0)] | None = None
    """Passes over the pairs; 0 skips the warm-up. By default 1, or 0 for a model that already thinks and no file."""
    data: str | None = None
    """A file of long/short pairs, in place of the task's worked solutions."""
    max_pairs: Count | None = None
    """Use at most this many pairs."""
    batch: Count = 16
    """Pairs a step."""
    max_tokens: Count = 16384
    """Pairs with a longer response than this are left out and counted."""
    lr: Positive = 1e-5
    """The peak learning rate. It rises over the first 5% of the steps and falls over the last 30%."""
    weight_decay: NonNegative = 0.01
    """AdamW's weight decay."""
    short_weight: Positive = 1.0
    """The weight of a short response's tokens; a long one's have 1."""
    train_mode_token: bool = True
    """Keep the mode token in the loss. Very small models learn to route only if it is left out."""
    until_short_accuracy: Share | None = None
    """Start the fall of the learning rate early, once short mode is this accurate on the validation problems."""
    check_every: Count = 100
    """Steps between those checks."""


class RolloutSettings(Section):
    engine: Annotated[Literal["auto", "torch"], AnyCase] = "auto"
    """The sampler."""
    workers: Count = 1
    """Rollout workers, each with its own copy of the model."""
    prompts: Count = 128
    """Prompts a step."""
    samples: Annotated[int, Field(ge=2)] = 8
    """Responses to each prompt. An advantage needs at least two."""
    max_tokens: Count = 1024
    """The longest response, with its mode prefix and stop token."""
    max_prompt_tokens: Count = 1024
    """Problems with a longer prompt are left out and counted, never cut."""
    temperature: Positive = 0.6
    """The sampling temperature, which the learner applies too."""
    cache_gb: Positive = 4.0
    """The most memory that a worker's key-value cache takes. More responses than fit are sampled in turns."""
    max_logprob_gap: Positive | None = None
    """The mean sampler-learner gap that stops the run. By default 0.001 in fp32 and 0.1 in bf16."""


class ScorerSettings(Section):
    workers: Count = 1
    """Scorer processes."""


class LearnerSettings(Section):
    workers: Count = 1
    """Learner ranks, one GPU each where there are GPUs."""
    zero: Annotated[int, Field(ge=0, le=3)] = 2
    """DeepSpeed's ZeRO stage. In bf16, stage 0 runs as stage 1, which sums gradients in fp32."""
    offload: bool = False
    """Keep the optimizer's state in host memory."""
    precision: Annotated[Literal["auto", "fp32", "bf16"], AnyCase] = "auto"
    """Of the learner and the sampler. `auto` is bf16 with fp32 master weights on GPUs, and fp32 on CPUs."""
    lora_rank: Count | None = None
    """Train LoRA adapters of this rank on every linear layer. By default all weights are trained."""
    lora_alpha: Positive | None = None
    """LoRA's alpha. By default the rank."""
    activation_checkpointing: bool = False
    """Compute each layer's activations again in the backward pass, to save memory."""
    micro_batch_tokens: Count = 8192
    """The most tokens in one forward pass, shared ones counted once. A longer response goes alone."""
    mini_batches: Count = 2
    """Optimizer updates a step."""
    lr: Positive = 1e-6
    """The learning rate after the warm-up."""
    lr_fall: Share = 0
    """The share of the steps, at the end, over which both learning rates fall towards 0."""
    mode_lr: Positive | None = None
    """A learning rate of their own for the output rows of `<think>` and `<short>`. By default `learner.lr`."""
    weight_decay: NonNegative = 0.01
    """AdamW's weight decay."""
    max_grad_norm: Positive = 1.0
    """Gradients are clipped to this norm."""

    @model_validator(mode="after")
    def _possible(self) -> Self:
        if self.offload and self.zero == 0:
            raise ValueError("learner.offload needs learner.zero of 1, 2 or 3")
        return self


class EvalSettings(Section):
    problems: Count | None = None
    """Evaluate on at most this many test problems, and check on at most as many validation problems."""
    samples: Count = 5
    """Responses to each problem, in each arm."""
    temperature: NonNegative = 0.6
    """0 takes the likeliest token."""
    top_p: Annotated[float, Field(gt=0, le=1)] = 0.95
    """Nucleus sampling. Training never uses it, since it would bias the probability ratios."""


class CheckpointSettings(Section):
    every: Count = 50
    """Steps between checkpoints. The end of the warm-up and the last step always get one."""
    keep: Count = 2
    """How many of the newest are kept."""


class Recipe(Section):
    model: Annotated[str, Field(min_length=1)]
    """A Hugging Face id, a model folder, a finished run, or `scratch` for a tiny Llama with random weights."""
    seed: Seed = 0
    """Decides the order of the problems, every sample and any new weights."""
    steps: Annotated[int, Field(ge=0)] = 600
    """Training steps after the warm-up."""
    task: TaskSettings
    modes: ModeSettings = ModeSettings()
    method: MethodSettings = MethodSettings()
    warmup: WarmupSettings = WarmupSettings()
    rollout: RolloutSettings = RolloutSettings()
    scorer: ScorerSettings = ScorerSettings()
    learner: LearnerSettings = LearnerSettings()
    eval: EvalSettings = EvalSettings()
    checkpoint: CheckpointSettings = CheckpointSettings()

    @model_validator(mode="after")
    def _possible(self) -> Self:
        if self.learner.mini_batches > self.rollout.prompts:
            raise ValueError("learner.mini_batches is above rollout.prompts; lower it or sample more prompts")
        if (self.method.mean_tokens or 0) > self.rollout.max_tokens:
            raise ValueError("method.mean_tokens is above rollout.max_tokens; lower the budget or raise the cap")
        if self.warmup.data is not None and self.warmup.epochs == 0:
            raise ValueError("warmup.data is set but warmup.epochs is 0; drop the file or give it an epoch")
        return self
