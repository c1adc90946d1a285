"""Write trained weights as a plain Hugging Face model."""

import json
from dataclasses import asdict, replace
from pathlib import Path

import torch
from torch import Tensor, nn
from transformers import AutoModelForCausalLM, GenerationConfig

from paretrain.core import Target
from paretrain.models import tensors
from paretrain.models.chat import Chat
from paretrain.models.engine import Sampling
from paretrain.models.policy import Policy
from paretrain.models.source import MODES_FILE
from paretrain.models.spec import ModelSpec
from paretrain.models.support import plain_logprobs


@torch.no_grad()
def save_model(spec: ModelSpec, weights: Path, folder: Path) -> None:
    """Fold the adapters and the mode rows into a fresh copy of the model.

    Adapters are folded and saved in fp32, since bf16 would round a small one away.
    """
    policy = Policy(replace(spec, precision="fp32") if spec.lora_rank else spec)
    policy.assign(tensors.read(weights, policy.trainable()))
    model = policy.whole
    for name, module in reversed(list(model.named_modules())):  # the adapters of experts wrap one another
        if hasattr(module, "base_layer"):
            module.merge()
            model.set_submodule(name, module.base_layer)
    vars(model).pop("peft_config", None)
    if spec.modes and policy.head.mode_rows is not None:
        rows = torch.tensor(spec.modes.choice_ids)
        model.get_output_embeddings().weight = nn.Parameter(
            policy.head.weight.index_add(0, rows, policy.head.mode_rows)
        )
        model.config.tie_word_embeddings = False
        model.all_tied_weights_keys = {}
    model.generation_config = GenerationConfig()
    model.save_pretrained(folder)


def save_format(chat: Chat, sampling: Sampling, folder: Path) -> None:
    """The tokenizer, the modes, and the sampling that the model was evaluated with."""
    assert chat.style is not None
    chat.tokenizer.save_pretrained(folder)
    modes = {"format": 1, "chat": chat.use_template, "modes": asdict(chat.style)}
    (folder / MODES_FILE).write_text(json.dumps(modes, indent=2) + "\n", "utf-8")
    random = {"do_sample": True, "temperature": sampling.temperature, "top_p": sampling.top_p, "top_k": 0}
    pad = chat.tokenizer.pad_token_id
    GenerationConfig(
        eos_token_id=chat.stop_ids,
        pad_token_id=chat.stop_ids[0] if pad is None else pad,
        max_new_tokens=sampling.max_tokens,
        **(random if sampling.temperature else {}),
    ).save_pretrained(folder)


@torch.no_grad()
def reloaded_logprobs(folder: Path, target: Target) -> Tensor:
    """A response's log-probs as someone with only transformers would get them."""
    return plain_logprobs(AutoModelForCausalLM.from_pretrained(folder), target)
