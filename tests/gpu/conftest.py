"""The same checks at a real size on CUDA (`make test-gpu`), and at a tiny size on the CPU with the ordinary tests."""

from dataclasses import dataclass
from pathlib import Path

import pytest
import torch

from tests import tiny

QWEN3_0_6B = {
    "hidden_size": 1024,
    "intermediate_size": 3072,
    "num_hidden_layers": 28,
    "num_attention_heads": 16,
    "num_key_value_heads": 8,
    "head_dim": 128,
    "vocab_size": 151_936,
    "initializer_range": 0.02,
}


@dataclass(frozen=True)
class Bench:
    device: str
    folder: Path
    prompts: int
    new_tokens: int


@pytest.fixture(scope="package", params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def bench(request, tmp_path_factory):
    cuda = request.param == "cuda"
    if cuda and not torch.cuda.is_available():
        pytest.fail(f"these tests need a CUDA GPU, and torch {torch.__version__} finds none", pytrace=False)
    shape = QWEN3_0_6B if cuda else {}
    folder = tiny.create(tmp_path_factory.mktemp("model"), "qwen3", "chatml", tied=True, **shape)
    return Bench(request.param, folder, prompts=16 if cuda else 2, new_tokens=256 if cuda else 24)
