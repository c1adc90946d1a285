"""Tiny models with random weights, and tokenizers in the styles that real checkpoints use. Nothing is downloaded."""

from dataclasses import dataclass
from pathlib import Path

import torch
from safetensors.torch import save_file
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors
from transformers import AutoConfig, AutoModelForCausalLM, GenerationConfig, PreTrainedTokenizerFast

SHAPE = {
    "hidden_size": 32,
    "intermediate_size": 48,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 8,
    "max_position_embeddings": 32768,
    "initializer_range": 0.15,  # large enough that a token which sees the wrong context gets another log-prob
}

# In the byte-level alphabet, Ġ is a space and Ċ a newline.
MERGES = [("Ċ", "Ċ"), ("h", "e"), ("t", "he"), ("Ġ", "the"), ("i", "s"), ("Ġ", "is"), ("#", "#"), ("##", "##")]


@dataclass(frozen=True)
class Format:
    template: str | None
    stops: tuple[str, ...]
    """The first is the tokenizer's end token; generation_config.json names them all."""
    bos: str | None = None
    pad: str | None = None
    markers: tuple[str, ...] = ()
    think_tags: bool = False


_CHATML_TURNS = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ CONTENT }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\nOPENING{% endif %}"
)
_WITHOUT_REASONING = "m.content.split('</think>')[-1] if m.role == 'assistant' else m.content"
_EMPTY_BLOCK = "{% if enable_thinking is false %}{{ '<think>\\n\\n</think>\\n\\n' }}{% endif %}"

FORMATS = {
    # Template and tokenizer each add a BOS, and a turn ends with another token than the tokenizer's end token.
    "llama": Format(
        "{{ bos_token }}{% for m in messages %}<|head|>{{ m.role }}\n\n{{ m.content }}<|eot|>{% endfor %}"
        "{% if add_generation_prompt %}<|head|>assistant\n\n{% endif %}",
        stops=("<|end|>", "<|eot|>"),
        bos="<|begin|>",
        markers=("<|head|>",),
    ),
    # The template opens the think block itself and cuts reasoning out of turns. Padding is the end token.
    "r1": Format(
        "{{ bos_token }}{% for m in messages %}{% if m.role == 'user' %}<|User|>{{ m.content }}{% else %}"
        "<|Assistant|>{{ " + _WITHOUT_REASONING + " }}<|end|>{% endif %}{% endfor %}"
        "{% if add_generation_prompt %}{{ '<|Assistant|><think>\\n' }}{% endif %}",
        stops=("<|end|>",),
        bos="<|begin|>",
        pad="<|end|>",
        markers=("<|User|>", "<|Assistant|>"),
        think_tags=True,
    ),
    # The model opens the think block, and an empty one means no reasoning.
    "qwen3": Format(
        _CHATML_TURNS.replace("CONTENT", _WITHOUT_REASONING).replace("OPENING", _EMPTY_BLOCK),
        stops=("<|im_end|>", "<|endoftext|>"),
        pad="<|endoftext|>",
        markers=("<|im_start|>",),
        think_tags=True,
    ),
    # No BOS and no think tags. Padding is the end token.
    "chatml": Format(
        _CHATML_TURNS.replace("CONTENT", "m.content").replace("OPENING", ""),
        stops=("<|im_end|>", "<|endoftext|>"),
        pad="<|im_end|>",
        markers=("<|im_start|>",),
    ),
    "base": Format(None, stops=("<|end|>",), bos="<|begin|>"),
}


def tokenizer(style: str = "chatml", special_tags: bool = False) -> PreTrainedTokenizerFast:
    """Bytes and a few merges. `special_tags` registers the think tags, in styles that have them, as special tokens."""
    form = FORMATS[style]
    symbols = sorted(pre_tokenizers.ByteLevel.alphabet()) + [first + second for first, second in MERGES]
    backend = Tokenizer(models.BPE({symbol: id_ for id_, symbol in enumerate(symbols)}, MERGES))
    backend.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    backend.decoder = decoders.ByteLevel()
    backend.add_special_tokens([token for token in (form.bos, *form.stops, *form.markers) if token])
    if form.think_tags:
        (backend.add_special_tokens if special_tags else backend.add_tokens)(["<think>", "</think>"])
    if form.bos:
        backend.post_processor = processors.TemplateProcessing(
            single=f"{form.bos} $A", special_tokens=[(form.bos, backend.token_to_id(form.bos))]
        )
    return PreTrainedTokenizerFast(
        tokenizer_object=backend,
        bos_token=form.bos,
        eos_token=form.stops[0],
        pad_token=form.pad,
        chat_template=form.template,
    )


def create(
    folder: Path,
    architecture: str = "llama",
    style: str = "chatml",
    *,
    tied: bool = False,
    spare_rows: int = 0,
    special_tags: bool = False,
    seed: int = 0,
    **shape: object,
) -> Path:
    """Write a model folder, and return it.

    `architecture` is a `model_type`, such as llama, qwen2 or qwen3, and `style` a key of FORMATS. `spare_rows` pads the
    vocabulary beyond the tokenizer, as Qwen's is. Other keywords go to the model's configuration.
    """
    words = tokenizer(style, special_tags)
    stops = words.convert_tokens_to_ids(list(FORMATS[style].stops))
    ids = {"bos_token_id": words.bos_token_id, "eos_token_id": stops[0], "pad_token_id": None}
    settings = {**SHAPE, **ids, "vocab_size": len(words) + spare_rows, "tie_word_embeddings": tied, **shape}
    config = AutoConfig.for_model(architecture, **settings)
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        weights = dict(AutoModelForCausalLM.from_config(config).state_dict())
        if tied:
            del weights["lm_head.weight"]
        for value in weights.values():
            if value.dim() == 1:  # biases start at 0 and norms at 1, where leaving one out would go unseen
                value += 0.1 * torch.randn_like(value)
    config.save_pretrained(folder)
    words.save_pretrained(folder)
    GenerationConfig(eos_token_id=stops).save_pretrained(folder)
    save_file(weights, folder / "model.safetensors")  # the model's own save would import DeepSpeed, which takes seconds
    return folder
