"""A Hugging Face causal LM that scores responses with one prefix-tree forward pass."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from transformers import AutoConfig, AutoModelForCausalLM
from transformers.modeling_layers import GradientCheckpointingLayer

from paretrain.core import Target
from paretrain.models.attention import IMPLEMENTATION, Attend, TreeAttention
from paretrain.models.head import Distribution, Head
from paretrain.models.spec import ModelSpec
from paretrain.models.tree import Tree, inputs_of

DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16}


class Policy(nn.Module):
    def __init__(self, spec: ModelSpec) -> None:
        super().__init__()
        self.spec = spec
        model = _load(spec)
        self.body = model.base_model
        self.head = Head(model.get_output_embeddings(), own_mode_rows=bool(spec.modes and spec.modes.dedicated))
        # Not a submodule: ZeRO-3 would find every parameter under two parents.
        self.whole: Any
        object.__setattr__(self, "whole", model)
        self.eval()  # also to learn: with dropout or a noisy router, it would not be the policy that sampled

    def recompute_activations(self) -> None:
        """Keep only each layer's input for the backward pass."""
        # The reentrant kind rules out `torch.autograd.grad`, and warns in every pass without gradients.
        self.whole.gradient_checkpointing_enable({"use_reentrant": False})
        for module in self.modules():
            if isinstance(module, GradientCheckpointingLayer):
                module.training = True  # the layer's switch for recomputing; its parts stay in evaluation mode

    @property
    def device(self) -> torch.device:
        return self.head.weight.device

    def trainable(self) -> dict[str, nn.Parameter]:
        return {name: parameter for name, parameter in self.named_parameters() if parameter.requires_grad}

    def assign(self, weights: Iterable[tuple[str, Tensor]]) -> None:
        """Overwrite some of the trainable parameters. A name that is not one of them raises."""
        trainable = self.trainable()
        for name, value in weights:
            trainable[name].data.copy_(value)

    def distribution(self, temperature: float) -> Distribution:
        ids = self.spec.modes.choice_ids if self.spec.modes else ()
        return Distribution(temperature, torch.tensor(ids, dtype=torch.long, device=self.device))

    def tree_attention(self, tree: Tree) -> TreeAttention:
        return TreeAttention(tree, self.device, DTYPES[self.spec.precision])

    def hidden(self, tokens: Tensor, depths: Tensor, attend: Attend) -> Tensor:
        states: Tensor = self.body(input_ids=tokens, position_ids=depths, use_cache=False, attend=attend)[0]
        return states

    def tree_hidden(self, tree: Tree, attend: Attend) -> Tensor:
        tokens, depths = (torch.from_numpy(array).to(self.device)[None] for array in (tree.tokens, tree.depths))
        return self.hidden(tokens, depths, attend).squeeze(0)

    def forward(self, targets: Sequence[Target], temperature: float) -> tuple[Tensor, Tensor]:
        """The log-prob and the entropy at every target's `positions`, joined end to end."""
        tree = Tree.of([inputs_of(target) for target in targets])
        pairs = list(zip(targets, tree.paths, strict=True))
        rows = np.concatenate([path[len(target.prompt) - 1 + target.positions] for target, path in pairs])
        tokens = np.concatenate([np.asarray(target.response)[target.positions] for target in targets])
        is_choice = np.concatenate([target.positions == target.choice for target in targets])
        # Responses that start alike ask the same of the same row; the head answers once.
        _, first, inverse = np.unique((rows << 32) + (tokens << 1) + is_choice, return_index=True, return_inverse=True)
        asked = [torch.from_numpy(array[first]).to(self.device) for array in (rows, tokens, is_choice)]
        hidden = self.tree_hidden(tree, self.tree_attention(tree)).index_select(0, asked[0])
        logprobs, entropy = self.head(hidden, asked[1], asked[2], self.distribution(temperature))
        spread = torch.from_numpy(inverse).to(self.device)
        return logprobs.index_select(0, spread), entropy[spread]


def _load(spec: ModelSpec) -> Any:
    config = AutoConfig.from_pretrained(spec.source, revision=spec.revision)
    # Some layers apply dropout themselves, and would do so whenever they are recomputed.
    for name, value in config.to_dict().items():
        if name.endswith(("dropout", "pdrop", "layerdrop")) and isinstance(value, float):
            setattr(config, name, 0.0)
    model = AutoModelForCausalLM.from_pretrained(
        spec.source,
        revision=spec.revision,
        config=config,
        dtype=DTYPES[spec.precision],
        attn_implementation=IMPLEMENTATION,
    )
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(spec.seed)
        _add_tokens(model, spec.new_tokens)
        if spec.lora_rank is not None:
            _add_lora(model, spec.lora_rank, spec.lora_alpha or spec.lora_rank)
    return model


@torch.no_grad()
def _add_tokens(model: Any, new_tokens: dict[int, list[int]]) -> None:
    """Spare rows are often all alike, so each new token starts as the mean of the pieces that spelt it."""
    rows = max(new_tokens, default=0) + 1
    if rows > model.get_input_embeddings().num_embeddings:
        model.resize_token_embeddings(rows, mean_resizing=False)
    for matrix in (model.get_input_embeddings().weight, model.get_output_embeddings().weight):
        for token, pieces in new_tokens.items():
            # Rounded to bf16 so that a loader in either precision gets the same row.
            matrix[token] = matrix[pieces].bfloat16().float().mean(0).bfloat16()


def _add_lora(model: Any, rank: int, alpha: float) -> None:
    from peft import LoraConfig, inject_adapter_in_model  # slow to import, and only LoRA runs need it

    dtype = model.dtype
    inject_adapter_in_model(LoraConfig(r=rank, lora_alpha=alpha, target_modules="all-linear"), model)  # type: ignore[arg-type]
    for parameter in model.parameters():
        parameter.data = parameter.data.to(dtype)
