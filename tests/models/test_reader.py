"""What the grader sees of a response, through the reader and the scorer."""

import numpy as np
import pytest

from paretrain.actors.scorer import Scorer
from paretrain.algorithms.mago import Weighting
from paretrain.algorithms.targets import policy_targets
from paretrain.core import Candidate, Group, Problem
from paretrain.envs.gsm8k import Gsm8k
from paretrain.models.chat import Chat
from paretrain.models.policy import Policy
from paretrain.models.source import locate
from tests import tiny
from tests.models import plain

PROBLEM = Problem("id", "What is 6 * 7?", "42")


def candidate(chat, mode, *parts, stop=0):
    """Parts are text or ids. Each position has a top probability of its own, so that a score shows which was read."""
    tokens = list(chat.modes.prefix(mode)) if mode else []
    for part in parts:
        tokens += chat.encode(part) if isinstance(part, str) else part
    tokens += [] if stop is None else [chat.stop_ids[stop]]
    return Candidate(tokens, np.zeros(len(tokens)), np.arange(len(tokens)) / 1000, mode, truncated=stop is None)


def score(chat, response):
    scorer = Scorer()
    scorer.load(Gsm8k(), chat.reader())
    return scorer.score([(PROBLEM, [response])])[0][0]


@pytest.fixture(
    params=[("chatml", False), ("r1", False), ("qwen3", False), ("qwen3", True)],
    ids=["new tokens", "r1", "qwen3", "special tags"],
)
def chat(request, model):
    style, special_tags = request.param
    return plain.open_chat(model("llama", style, special_tags=special_tags))


@pytest.mark.parametrize(
    ("mode", "text", "outcome"),
    [
        ("think", "Maybe #### 41</think>#### 42", "correct"),
        ("think", "Maybe #### 42</think>#### 41", "wrong"),
        ("think", "Surely #### 42</think>I cannot say.", "no_answer"),
        ("think", "Surely #### 42", "no_answer"),
        ("think", "Hm</think>Wait.<think>#### 42", "no_answer"),
        ("short", "#### 42", "correct"),
        ("short", "<think>#### 42", "no_answer"),
    ],
)
def test_only_what_follows_the_reasoning_is_graded(chat, mode, text, outcome):
    found, shown = score(chat, candidate(chat, mode, text))
    assert (found.mode, found.outcome, shown) == (mode, outcome, text)
    assert found.objectives["accuracy"] == (outcome == "correct")


@pytest.mark.parametrize(
    ("style", "text", "mode", "outcome"),
    [
        ("r1", "Surely #### 42", "think", "no_answer"),
        ("r1", "Maybe #### 41</think>#### 42", "think", "correct"),
        ("r1", "\n</think>\n\n#### 42", "short", "correct"),
        ("qwen3", "<think>\nSurely #### 42", "think", "no_answer"),
        ("qwen3", "<think>\n\n</think>\n\n#### 42", "short", "correct"),
        ("chatml", "#### 42", "short", "correct"),
    ],
)
def test_an_untouched_model_is_read_in_its_own_format(model, style, text, mode, outcome):
    chat = Chat(locate(str(model("llama", style))))
    found, _ = score(chat, candidate(chat, None, text))
    assert (found.mode, found.outcome) == (mode, outcome)


def test_end_padding_and_unknown_ids_are_never_shown_but_cost_tokens(chat):
    noise = [chat.tokenizer.pad_token_id, len(chat.tokenizer) + 5]
    for stop in range(len(chat.stop_ids)):
        response = candidate(chat, "short", "#### ", noise, "42", stop=stop)
        found, shown = score(chat, response)
        assert (found.outcome, shown) == ("correct", "#### 42")
        assert found.objectives["tokens"] == len(chat.modes.short) + len(chat.encode("#### 42")) + 3


def test_the_learner_reads_and_weighs_exactly_the_ids_that_were_sampled(chat):
    split = [token for letter in "the" for token in chat.encode(letter)]
    half_a_character = chat.encode("数")[:2]
    response = candidate(chat, "short", split, [chat.tokenizer.pad_token_id], half_a_character)
    sampled, modes, [prompt] = list(response.tokens), chat.modes, chat.prompts([PROBLEM.prompt])
    found, text = score(chat, response)
    assert text.startswith("the")
    assert len(chat.encode("the")) < len(split)

    batch = [(Group(PROBLEM, prompt, [response], 0, [found], [text]), Weighting(np.ones(1), None))]
    [target] = policy_targets(batch, modes.choice, {"short": len(modes.short)}, kl=0)
    policy, read = Policy(chat.spec("fp32")), []
    policy.whole.get_input_embeddings().register_forward_hook(lambda _, inputs, __: read.extend(inputs[0][0].tolist()))
    logprobs, _ = policy([target], 1.0)
    assert read == prompt + sampled[:-1]
    assert np.array(sampled)[target.positions].tolist() == [modes.choice_ids[1], *sampled[len(modes.short) :]]
    assert len(logprobs) == np.count_nonzero(target.weights) == len(target.sampler_logprobs)


def test_a_truncated_response_has_no_answer_and_costs_all_its_tokens(chat):
    response = candidate(chat, "short", "#### 42", stop=None)
    found, _ = score(chat, response)
    assert (found.outcome, found.confidence) == ("no_answer", 0)
    assert found.objectives == {"accuracy": 0, "tokens": len(response.tokens)}


@pytest.mark.parametrize("after", ["", " apples, 数.\n\nDone."])
@pytest.mark.parametrize(("mode", "before"), [("short", "#### "), ("think", "café 数 #### 42</think>Voilà: #### ")])
def test_confidence_is_taken_at_the_last_token_of_the_answer(chat, mode, before, after):
    last = len(candidate(chat, mode, before, "42", stop=None).tokens) - 1
    response = candidate(chat, mode, before, "42", after)
    assert score(chat, response)[0].confidence == response.top_probs[last]


def test_reasoning_in_short_mode_has_no_answer_since_it_would_escape_the_penalty(tmp_path):
    chat = Chat(locate(str(tiny.create(tmp_path))))
    tokens = chat.add_modes().short + chat.encode("1+2=3</think>3") + chat.stop_ids[:1]
    assert chat.reader().read(Candidate(tokens, None, None, "short", False)).answer is None
