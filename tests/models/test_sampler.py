"""What the torch sampler does beyond the engines' contract."""

from dataclasses import replace

import pytest
import torch

from paretrain.models.engine import Request, Sampling
from paretrain.models.policy import Policy
from paretrain.models.sampler import TorchSampler
from tests.models import plain

REQUESTS = [Request([1, 2, 3, *range(10, 30)], list(range(6))), Request([1, 2, 3, 4, 5], list(range(6, 12)))]
BYTES_PER_TOKEN = 2 * 2 * 2 * 8 * 4  # keys and values, layers, heads, head size, fp32


def run(folder, cache_gb=4.0):
    """The responses, and the shape of the tokens in each forward pass."""
    policy = Policy(replace(plain.spec_of(folder), stop_ids=list(range(100, 120))))
    shapes = []
    policy.whole.get_input_embeddings().register_forward_hook(lambda _, inputs, __: shapes.append(inputs[0].shape))
    groups = TorchSampler(policy, cache_gb).generate(REQUESTS, Sampling(40, 1.0))
    return [candidate.tokens for group in groups for candidate in group], shapes


def test_prompts_are_read_once_and_finished_rows_are_dropped(model):
    responses, shapes = run(model())
    lengths = sorted(map(len, responses))
    assert lengths[0] < lengths[-1]
    assert shapes[0] == (1, 3 + 20 + 2)
    assert shapes[1:] == [(sum(length > step for length in lengths), 1) for step in range(1, lengths[-1])]


@pytest.mark.parametrize(("tokens", "most_rows"), [(1, 1), (200, 4)])
def test_a_small_cache_takes_turns_and_changes_nothing(model, tokens, most_rows):
    responses, shapes = run(model(), tokens * BYTES_PER_TOKEN / 2**30)
    assert responses == run(model())[0]
    assert max(rows for rows, _ in shapes) == most_rows


@pytest.mark.parametrize("precision", ["fp32", "bf16"])
def test_a_hundred_adapters_leave_the_base_weights_bit_for_bit(model, precision):
    policy = Policy(plain.spec_of(model(), True, precision))
    base = {name: value.clone() for name, value in policy.named_parameters() if not value.requires_grad}
    sampler, generator = TorchSampler(policy), torch.Generator().manual_seed(0)
    for _ in range(100):
        sampler.assign({name: torch.randn(p.shape, generator=generator) for name, p in policy.trainable().items()})
        sampler.generate(REQUESTS[1:], Sampling(1, 1.0))
    assert plain.same({name: policy.get_parameter(name) for name in base}, base)


def test_an_adapter_too_small_to_merge_in_bf16_still_acts(model):
    policy = plain.moved(plain.spec_of(model(), True, "bf16"), size=1e-5)
    layer = policy.body.layers[0].mlp.up_proj
    layer.base_layer.weight.data.fill_(1)
    inputs = torch.tensor([[1.0, -1.0] * 16], dtype=torch.bfloat16)  # the base weights give exactly 0 for it
    expected = layer(inputs)
    TorchSampler(policy).generate(REQUESTS, Sampling(1, 1.0))
    assert expected.any()
    assert torch.equal(layer(inputs), expected)
