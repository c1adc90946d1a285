"""What every engine must do. To put another under this contract, add it to ENGINES."""

import json
from dataclasses import replace
from itertools import pairwise

import numpy as np
import pytest
import torch
from transformers import AutoModelForCausalLM

from paretrain.core import MODES
from paretrain.models.engine import Request, Sampling
from paretrain.models.policy import Policy
from paretrain.models.sampler import TorchSampler
from tests import tiny
from tests.models import plain

ENGINES = {"torch": lambda spec: TorchSampler(Policy(spec))}

REQUESTS = [Request([1, 2, 3, 40, 41], [1, 2, 3]), Request([1, 2, 3, *range(60, 220)], [4, 5]), Request([7], [6, 7])]
OFTEN = list(range(100, 120))
"""Stop ids so many that responses end at all sorts of lengths."""


@pytest.fixture(params=ENGINES)
def start(request):
    """Starts an engine that holds a policy's weights."""

    def started(policy):
        engine = ENGINES[request.param](policy.spec)
        engine.assign(plain.weights_of(policy))
        return engine

    return started


@pytest.fixture
def policy(model):
    return plain.moved(replace(plain.spec_of(model()), stop_ids=OFTEN))


def sample(engine, sampling, requests=REQUESTS):
    groups = engine.generate(requests, sampling)
    assert [len(group) for group in groups] == [len(request.seeds) for request in requests]
    return [(request.prompt, candidate) for request, group in zip(requests, groups, strict=True) for candidate in group]


def tokens_of(sampled):
    return [candidate.tokens for _, candidate in sampled]


@torch.no_grad()
def gaps(policy, sampled, temperature):
    targets = [plain.sampled_target(prompt, candidate, policy.spec.modes) for prompt, candidate in sampled]
    return np.abs(policy(targets, temperature)[0].numpy() - np.concatenate([t.sampler_logprobs for t in targets]))


@torch.no_grad()
def next_probabilities(policy, tokens, temperature):
    return (plain.logits(policy, [tokens])[0, -1] / temperature).softmax(-1).numpy().astype(float)


def assert_frequencies(tokens, expected):
    counts = np.bincount(tokens, minlength=len(expected))
    assert not counts[expected == 0].any()
    mean = len(tokens) * expected[expected > 0]
    chi_square, freedom = ((counts[expected > 0] - mean) ** 2 / mean).sum(), len(mean) - 1
    assert chi_square < freedom + 5 * (2 * freedom) ** 0.5


@pytest.mark.parametrize(("temperature", "top_p"), [(0.6, 1), (1.0, 1), (1.3, 1), (1.0, 0.8)])
@pytest.mark.parametrize(("architecture", "style"), [("llama", "llama"), ("qwen2", "r1"), ("qwen3", "qwen3")])
def test_logprobs_are_the_learners(start, model, architecture, style, temperature, top_p):
    policy = plain.moved(replace(plain.spec_of(model(architecture, style)), stop_ids=OFTEN))
    sampled = sample(start(policy), Sampling(30, temperature, top_p))
    assert len({len(tokens) for tokens in tokens_of(sampled)}) > 2
    assert all(len(c.tokens) == len(c.logprobs) == len(c.top_probs) for _, c in sampled)
    assert gaps(policy, sampled, temperature).max() < 1e-4


@pytest.mark.parametrize("lora", [False, True], ids=["full", "lora"])
@pytest.mark.parametrize("tied", [False, True], ids=["untied", "tied"])
def test_each_version_of_the_weights_replaces_the_last(start, model, tied, lora):
    # Wide enough that the torch sampler packs its matrices.
    spec = plain.spec_of(
        model("qwen2", tied=tied, hidden_size=256, intermediate_size=256, initializer_range=0.05), lora
    )
    versions = [plain.moved(spec, seed) for seed in range(3)]
    engine = start(versions[0])
    sample(engine, Sampling(4, 1.0))
    for last, policy in pairwise(versions):
        for name, value in plain.weights_of(policy).items():
            engine.assign({name: value})
        sampled = sample(engine, Sampling(8, 1.0))
        assert gaps(policy, sampled, 1.0).max() < 1e-4
        assert gaps(last, sampled, 1.0).mean() > 0.05


@pytest.mark.parametrize("lora", [False, True], ids=["full", "lora"])
def test_the_gap_in_bf16_is_small(start, model, lora):
    policy = plain.moved(plain.spec_of(model(), lora, "bf16"))
    assert gaps(policy, sample(start(policy), Sampling(40, 1.0)), 1.0).mean() < 0.02


@pytest.mark.parametrize("top_p", [1.0, 0.7])
def test_a_response_depends_on_its_seed_and_not_on_the_batch(start, policy, top_p):
    engine, sampling = start(policy), Sampling(30, 1.0, top_p)
    together = tokens_of(sample(engine, sampling))
    singles = [Request(request.prompt, [seed]) for request in REQUESTS for seed in request.seeds]
    assert together == [tokens_of(sample(engine, sampling, [single]))[0] for single in singles]
    assert together == tokens_of(sample(engine, sampling, singles[::-1]))[::-1]
    assert len(set(map(tuple, together))) == len(together)


def test_only_a_response_that_reaches_the_limit_without_a_stop_is_truncated(start, policy):
    engine, requests = start(policy), [Request([1, 2], list(range(200)))]
    whole = tokens_of(sample(engine, Sampling(200, 1.0), requests))
    assert {tokens[-1] for tokens in whole} == set(OFTEN)
    assert not any(set(tokens[:-1]) & set(OFTEN) for tokens in whole)
    assert {5, 6, 7} <= set(map(len, whole))
    for tokens, (_, candidate) in zip(whole, sample(engine, Sampling(6, 1.0), requests), strict=True):
        assert candidate.tokens == tokens[:6]
        assert candidate.truncated == (len(tokens) > 6)


@pytest.mark.parametrize("style", ["chatml", "r1", "qwen3"])
def test_a_response_opens_with_a_whole_mode_prefix_chosen_or_forced(start, model, style):
    policy = plain.moved(plain.spec_of(model("llama", style)))
    engine, modes, requests = start(policy), policy.spec.modes, [Request([1, 2, 3], list(range(40)))]
    forced = {mode: sample(engine, Sampling(9, 1.3, mode=mode), requests) for mode in MODES}
    chosen = sample(engine, Sampling(9, 1.3), requests)
    assert {candidate.mode for _, candidate in chosen} == set(MODES)
    assert tokens_of(chosen) == [forced[c.mode][index][1].tokens for index, (_, c) in enumerate(chosen)]
    chances = next_probabilities(policy, [1, 2, 3, *modes.think[: modes.choice]], 1.3)[list(modes.choice_ids)]
    for mode in MODES:
        prefix = modes.prefix(mode)
        for _, candidate in forced[mode]:
            assert (candidate.mode, candidate.tokens[: len(prefix)]) == (mode, prefix)
            assert np.flatnonzero(candidate.logprobs[: len(prefix)]).tolist() == [modes.choice]
            assert candidate.think_probability(modes.choice) == pytest.approx(chances[0] / chances.sum(), abs=1e-4)


def test_modes_are_drawn_from_the_two_way_softmax_whatever_the_nucleus(start, policy):
    ids = list(policy.spec.modes.choice_ids)
    chances = next_probabilities(policy, [1, 2], 1.0)[ids]
    sampled = sample(start(policy), Sampling(1, 1.0, top_p=0.1), [Request([1, 2], list(range(2000)))])
    assert_frequencies([ids.index(tokens[0]) for tokens in tokens_of(sampled)], chances / chances.sum())


@pytest.mark.parametrize(("temperature", "top_p"), [(1.3, 1.0), (0.6, 0.8), (0.3, 0.5)])
def test_frequencies_are_the_nucleus_whatever_the_models_own_file_says(start, tmp_path, temperature, top_p):
    folder = tiny.create(tmp_path)
    own = {"do_sample": True, "top_k": 1, "repetition_penalty": 1.3, "temperature": 0.1}
    (folder / "generation_config.json").write_text(json.dumps(own))
    policy = Policy(replace(plain.spec_of(folder), modes=None))
    prompt = np.argsort(-next_probabilities(policy, [1], 1.0))[:4].tolist()
    expected = next_probabilities(policy, prompt, temperature)
    order = np.argsort(-expected)
    expected[order[np.searchsorted(expected[order].cumsum(), top_p) + 1 :]] = 0
    sampled = sample(start(policy), Sampling(1, temperature, top_p), [Request(prompt, list(range(8000)))])
    tokens = [tokens[0] for tokens in tokens_of(sampled)]
    assert_frequencies(tokens, expected / expected.sum())
    assert top_p == 1 or len(set(tokens)) == np.count_nonzero(expected) > 1


def test_temperature_zero_is_transformers_greedy_decoding(start, model):
    folder = model()
    policy = Policy(replace(plain.spec_of(folder), modes=None, new_tokens={}))
    own = AutoModelForCausalLM.from_pretrained(folder)
    for prompt, candidate in sample(start(policy), Sampling(12, 0.0)):
        expected = own.generate(torch.tensor([prompt]), do_sample=False, max_new_tokens=12)[0, len(prompt) :]
        assert (candidate.mode, candidate.tokens) == (None, expected.tolist())
        assert candidate.top_probs == pytest.approx(np.exp(candidate.logprobs), abs=1e-6)


def test_top_probs_are_those_of_the_likeliest_token(start, policy):
    prompt, candidate = max(sample(start(policy), Sampling(9, 0.6)), key=lambda pair: len(pair[1].tokens))
    likeliest = [next_probabilities(policy, prompt + candidate.tokens[:end], 0.6).max() for end in range(1, 9)]
    assert candidate.top_probs[1:] == pytest.approx(likeliest, abs=1e-4)


def test_ids_that_the_tokenizer_lacks_are_sampled_read_and_learnt_from(start, model):
    folder = model("qwen2", spare_rows=300)
    chat, policy = plain.open_chat(folder), plain.moved(plain.spec_of(folder))
    sampled = sample(start(policy), Sampling(20, 1.0))
    assert any(token >= len(chat.tokenizer) for tokens in tokens_of(sampled) for token in tokens[:-1])
    assert gaps(policy, sampled, 1.0).max() < 1e-4
    for _, candidate in sampled:
        known = replace(candidate, tokens=[token for token in candidate.tokens if token < len(chat.tokenizer)])
        assert chat.reader().read(candidate) == chat.reader().read(known)


def test_a_tiny_adapter_moves_the_engine_as_it_moves_the_learner(start, model):
    spec = plain.spec_of(model(), lora=True)
    policy = plain.moved(spec, size=1e-4)
    sampled = sample(start(policy), Sampling(20, 1.0))
    assert gaps(policy, sampled, 1.0).mean() < 0.02 * gaps(Policy(spec), sampled, 1.0).mean()
