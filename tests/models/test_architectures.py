"""Any causal language model gets right results, or a refusal that names it."""

from dataclasses import replace

import pytest
import torch

from paretrain.core import UserError
from paretrain.models import tensors
from paretrain.models.engine import Request, Sampling
from paretrain.models.export import reloaded_logprobs, save_model
from paretrain.models.policy import Policy
from paretrain.models.sampler import TorchSampler
from paretrain.models.support import check_config, check_forward
from tests import tiny
from tests.models import plain

LENGTH = 64
EXPERTS = {"num_local_experts": 4, "num_experts_per_tok": 2}
SERVED = [
    ("gpt2", {"tied": True}),
    ("gpt_neox", {}),
    ("mistral", {"sliding_window": 4096}),
    ("gemma", {"tied": True}),
    ("gemma3_text", {"tied": True}),
    ("phi3", {}),
    ("olmo2", {}),
    ("granite", {"attention_multiplier": 0.5, "residual_multiplier": 0.7}),
    ("mixtral", EXPERTS),
    ("qwen3_moe", {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 16}),
]
REFUSED = [
    ("mistral", {"sliding_window": 32}, "sliding window of 32"),
    ("gemma3_text", {"sliding_window": 32}, "sliding window of 32"),
    ("gemma2", {}, "softcapping"),
    ("granite", {"logits_scaling": 1.05}, "logits_scaling"),
    ("cohere", {}, "logit_scale"),
    ("mamba", {}, "attention interface"),
    ("bloom", {}, "attention interface"),
    ("lfm2", {"layer_types": ["conv", "full_attention"]}, "conv"),
    ("gpt_oss", EXPERTS, "sinks"),
]


def admitted(folder, lora=False, precision="fp32"):
    check_config(plain.open_chat(folder).config, LENGTH)
    policy = plain.moved(plain.spec_of(folder, lora, precision))
    check_forward(policy)
    return policy


@pytest.mark.parametrize("lora", [False, True], ids=["full", "lora"])
@pytest.mark.parametrize(("architecture", "shape"), SERVED, ids=[name for name, _ in SERVED])
def test_a_served_architecture_learns_samples_and_exports_rightly(model, tmp_path, architecture, shape, lora):
    assert_served(admitted(model(architecture, **shape), lora), tmp_path)


def assert_served(policy, tmp_path):
    modes = policy.spec.modes
    targets = plain.group(modes, 12, [40, 9, 21]) + plain.group(modes, 7, [3, 30], seed=1)
    ours, theirs = policy(targets, 0.8)[0], plain.forward(policy, targets, 0.8)[0]
    torch.testing.assert_close(ours, theirs, atol=1e-4, rtol=0)
    ours, theirs = (plain.flat(plain.gradient(policy, plain.weighted(targets, found))) for found in (ours, theirs))
    assert (ours - theirs).norm() < 1e-4 * theirs.norm()

    with torch.no_grad():
        probe = replace(targets[0], choice=None)
        tensors.write(policy.trainable().items(), tmp_path / "weights")
        save_model(policy.spec, tmp_path / "weights", tmp_path / "model")
        exported = reloaded_logprobs(tmp_path / "model", probe)
        torch.testing.assert_close(exported, policy([probe], 1.0)[0], atol=1e-4, rtol=0)

        requests = [Request(target.prompt, [1, 2]) for target in (targets[0], targets[-1])]
        groups = TorchSampler(plain.moved(policy.spec)).generate(requests, Sampling(20, 0.8))
        for request, candidates in zip(requests, groups, strict=True):
            for candidate in candidates:
                expected = plain.forward(policy, [plain.sampled_target(request.prompt, candidate, modes)], 0.8)[0]
                assert candidate.logprobs == pytest.approx(expected.numpy(), abs=1e-4)


@pytest.mark.parametrize("precision", ["fp32", "bf16"])
@pytest.mark.parametrize(("architecture", "shape", "reason"), REFUSED, ids=[name for name, *_ in REFUSED])
def test_any_other_is_refused_by_name(tmp_path, architecture, shape, reason, precision):
    with pytest.raises(UserError, match=f"^the architecture {architecture} is not supported: .*{reason}"):
        admitted(tiny.create(tmp_path, architecture, **shape), precision=precision)


def test_a_router_that_is_a_kind_of_linear_layer_is_sampled_from_but_not_adapted(model, tmp_path):
    assert_served(admitted(model("phimoe", **EXPERTS)), tmp_path)
    with pytest.raises(UserError, match="phimoe is not supported"):
        admitted(model("phimoe", **EXPERTS), lora=True)


def test_a_difference_that_the_configuration_does_not_show_is_refused(model):
    policy = Policy(plain.spec_of(model()))
    policy.whole.lm_head.register_forward_hook(lambda _, __, logits: logits * 1.1)
    with pytest.raises(UserError, match="llama is not supported: the prefix-tree pass differs"):
        check_forward(policy)


def test_a_run_longer_than_the_model_has_positions_is_refused(model):
    config = plain.open_chat(model(max_position_embeddings=LENGTH)).config
    check_config(config, LENGTH)
    with pytest.raises(UserError, match=f"{LENGTH + 1} tokens, but the model has {LENGTH} positions"):
        check_config(config, LENGTH + 1)


def test_large_attention_scores_in_bf16_are_no_reason_to_refuse(tmp_path):
    """Trained Qwen2 models have large key biases."""
    policy = Policy(plain.open_chat(tiny.create(tmp_path, "qwen2")).spec("bf16"))
    for layer in policy.body.layers:
        layer.self_attn.k_proj.bias.data.fill_(100)
    check_forward(policy)
    assert policy.whole.config._attn_implementation == "paretrain"
