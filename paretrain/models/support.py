"""Refuse, by name, a model for which the prefix-tree forward pass would give wrong numbers."""

from typing import Any

import numpy as np
import torch
from transformers import MODEL_FOR_CAUSAL_LM_MAPPING

from paretrain.core import Target, UserError
from paretrain.models.attention import IMPLEMENTATION
from paretrain.models.policy import Policy

TOLERANCE = {"fp32": 1e-3, "bf16": 0.1}
"""The mean log-prob gap that rounding alone can explain, with room to spare."""


def check_config(config: Any, length: int) -> None:
    """What the configuration alone shows. `length` is the longest prompt with the longest response."""
    reason = _unsupported(config, length)
    if reason:
        raise _refusal(config, reason)
    limit = getattr(config, "max_position_embeddings", None)
    if limit and length > limit:
        raise UserError(
            f"the longest prompt and response take {length} tokens, but the model has {limit} positions; "
            "lower rollout.max_tokens or rollout.max_prompt_tokens"
        )


def _unsupported(config: Any, length: int) -> str | None:
    model: Any = MODEL_FOR_CAUSAL_LM_MAPPING.get(type(config), None)
    if model is None or config.is_encoder_decoder or config.sub_configs:
        return "it is not a plain causal language model"
    if not model.is_backend_compatible():
        return "it does not use transformers' attention interface"
    if getattr(config, "quantization_config", None):
        return "its weights are quantised"
    kinds = set(getattr(config, "layer_types", None) or ["sliding_attention"])
    if odd := kinds - {"full_attention", "sliding_attention"}:
        return f"it has layers of kind {min(odd)}"
    window = getattr(config, "sliding_window", None)
    if window and window < length and "sliding_attention" in kinds:
        return f"its sliding window of {window} tokens is shorter than the {length} that this run can reach"
    for name in ("attn_logit_softcapping", "final_logit_softcapping"):
        if getattr(config, name, None):
            return f"it uses {name}"
    for name in ("logit_scale", "logits_scaling"):
        if getattr(config, name, None) not in (None, 1):
            return f"it uses {name}"
    rope = getattr(config, "rope_parameters", None) or {}
    if rope.get("rope_type") == "longrope" and length > rope["original_max_position_embeddings"]:
        return "its position encoding changes with the length of the batch"
    return None


@torch.no_grad()
def check_forward(policy: Policy) -> None:
    """Compare our pass over two branching sequences with the model's own. This catches what no list foresees."""
    # What sinks change can hide in bf16's rounding.
    if any(name.endswith(".sinks") for name, _ in policy.named_parameters()):
        raise _refusal(policy.whole.config, "it has attention sinks")
    first, second = np.random.default_rng(0).integers(min(256, len(policy.head.weight)), size=(2, 24)).tolist()
    targets = [Target(first[:8], tail[8:], np.arange(16), np.ones(16), "think") for tail in (first, second)]
    try:
        ours = policy(targets, 1.0)[0]
    except torch.OutOfMemoryError:
        raise
    except (AttributeError, RuntimeError, TypeError, ValueError) as error:
        raise _refusal(policy.whole.config, f"its layers fail in our forward pass ({type(error).__name__})") from error
    # Eager attention rounds its scores to bf16, which on a trained model is a larger error than any of ours.
    policy.whole.set_attn_implementation("sdpa" if policy.whole._supports_sdpa else "eager")
    theirs = torch.cat([plain_logprobs(policy.whole, target) for target in targets])
    policy.whole.set_attn_implementation(IMPLEMENTATION)
    gap = (ours - theirs).abs().mean().item()
    if not gap <= TOLERANCE[policy.spec.precision]:
        raise _refusal(policy.whole.config, f"the prefix-tree pass differs from its own by {gap:.2g} in log-prob")


def plain_logprobs(model: Any, target: Target) -> torch.Tensor:
    """A response's log-probs by the model's own forward pass."""
    tokens = torch.tensor([target.prompt + target.response], device=model.device)
    logits = model(input_ids=tokens, use_cache=False).logits[0, len(target.prompt) - 1 : -1]
    logprobs: torch.Tensor = logits.float().log_softmax(-1).gather(1, tokens[0, len(target.prompt) :, None])[:, 0]
    return logprobs


def _refusal(config: Any, reason: str) -> UserError:
    return UserError(
        f"the architecture {config.model_type} is not supported: {reason}; use a model with ordinary attention, "
        "such as Llama, Qwen2 or Qwen3"
    )
