"""`model: scratch`, a Llama with random weights that is small enough to train from nothing on a laptop."""

from pathlib import Path

import torch
from safetensors.torch import save_file
from tokenizers import Tokenizer, decoders, models, pre_tokenizers
from transformers import LlamaConfig, LlamaForCausalLM, PreTrainedTokenizerFast

from paretrain.core import CLOSE, OPEN, SHORT

END = "<end>"


def byte_tokenizer() -> Tokenizer:
    """A token a byte."""
    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    tokenizer = Tokenizer(models.BPE({symbol: id_ for id_, symbol in enumerate(alphabet)}, []))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    tokenizer.decoder = decoders.ByteLevel()
    return tokenizer


def create(folder: Path, seed: int) -> None:
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=byte_tokenizer(), eos_token=END)
    tokenizer.add_tokens([OPEN, CLOSE, SHORT])
    config = LlamaConfig.from_dict(
        {
            "vocab_size": len(tokenizer),
            "hidden_size": 64,
            "intermediate_size": 172,
            "num_hidden_layers": 4,
            "num_attention_heads": 4,
            "head_dim": 32,  # the least that vLLM serves
            "initializer_range": 0.08,
            "rope_parameters": {"rope_type": "default", "rope_theta": 100.0},  # for sequences of tens of tokens
            "bos_token_id": None,
            "eos_token_id": tokenizer.eos_token_id,
        }
    )
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        weights = LlamaForCausalLM(config).state_dict()
    config.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    save_file(weights, folder / "model.safetensors")  # the model's own save would import DeepSpeed, which takes seconds
