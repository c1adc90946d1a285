import json

import pytest
from tokenizers import Tokenizer, normalizers
from transformers import AutoTokenizer

from paretrain.core import MODES, Pair, UserError
from paretrain.models.chat import DEDICATED, NATIVE, Chat, Style
from paretrain.models.policy import Policy
from paretrain.models.source import locate
from tests import tiny
from tests.models import plain

PAIR = Pair("What is 6 * 7?", "6 sevens: the sum is 42", "So 42.", "42")
TEXT = "It's  the 12345th \\frac{1}{2}\n\n  naïve 数\n\n#### 42"


def edit(file, **changes):
    file.write_text(json.dumps(json.loads(file.read_text()) | changes))


@pytest.mark.parametrize("use_template", [True, False], ids=["chat", "raw"])
@pytest.mark.parametrize("style", tiny.FORMATS)
def test_a_sequence_has_one_bos_token_if_the_model_has_any(model, style, use_template):
    chat = plain.open_chat(model("llama", style), use_template)
    [prompt], bos = chat.prompts([PAIR.prompt]), chat.tokenizer.bos_token_id
    assert PAIR.prompt in chat.tokenizer.decode(prompt)
    for mode in MODES:
        sequence = prompt + chat.responses([PAIR], mode)[0]
        assert [index for index, token in enumerate(sequence) if token == bos] == [0] * bool(tiny.FORMATS[style].bos)


@pytest.mark.parametrize("style", ["llama", "r1", "qwen3", "chatml"])
def test_without_modes_the_prompt_is_the_templates_own(model, style):
    folder = model("llama", style)
    messages = [{"role": "user", "content": PAIR.prompt}]
    own = AutoTokenizer.from_pretrained(folder).apply_chat_template(messages, add_generation_prompt=True)
    assert Chat(locate(str(folder))).prompts([PAIR.prompt]) == [own["input_ids"]]


@pytest.mark.parametrize(
    ("style", "ending"), [("r1", "<|Assistant|>"), ("qwen3", "assistant\n"), ("chatml", "assistant\n")]
)
@pytest.mark.parametrize("question", ["Why?", "What follows <think>", "Say <think></think>"])
def test_with_modes_the_prompt_ends_before_the_choice(model, style, ending, question):
    chat = plain.open_chat(model("llama", style))
    text = chat.tokenizer.decode(chat.prompts([question])[0])
    assert question in text
    assert text.endswith(ending)


def test_an_empty_think_block_that_the_template_always_writes_is_taken_off(tmp_path):
    template = tiny.create(tmp_path, "qwen3", "qwen3") / "chat_template.jinja"
    template.write_text("{% set enable_thinking = false %}" + template.read_text())
    untouched, chat = Chat(locate(str(tmp_path))), plain.open_chat(tmp_path)
    assert untouched.prompts(["Why?"])[0] == chat.prompts(["Why?"])[0] + chat.modes.short


@pytest.mark.parametrize(
    ("style", "own", "think", "short"),
    [
        ("r1", NATIVE, "<think>\n{}\n</think>\n\nSo 42.<|end|>", "<think>\n\n</think>\n\n42<|end|>"),
        ("qwen3", NATIVE, "<think>\n{}\n</think>\n\nSo 42.<|im_end|>", "<think>\n\n</think>\n\n42<|im_end|>"),
        ("llama", None, "<think>{}</think>So 42.<|eot|>", "<short>42<|eot|>"),
        ("base", None, "<think>{}</think>So 42.<|end|>", "<short>42<|end|>"),
    ],
)
def test_warm_up_responses_keep_their_reasoning_and_end_as_a_turn_does(model, style, own, think, short):
    chat = plain.open_chat(model("llama", style))
    assert (chat.own_style, chat.style) == (own, own or DEDICATED)
    assert bool(chat.new_tokens) == chat.modes.dedicated == (own is None)
    texts = [chat.tokenizer.decode(chat.responses([PAIR], mode)[0]) for mode in MODES]
    assert texts == [think.format(PAIR.reasoning), short]


@pytest.mark.parametrize("style", tiny.FORMATS)
def test_every_declared_end_token_stops(model, style):
    chat = plain.open_chat(model("llama", style))
    assert sorted(chat.tokenizer.convert_ids_to_tokens(chat.stop_ids)) == sorted(tiny.FORMATS[style].stops)


def test_modes_that_no_token_tells_apart_are_refused(model):
    with pytest.raises(UserError, match="never differ"):
        Chat(locate(str(model()))).add_modes(Style("Answer", "Answer: "))


@pytest.mark.parametrize("label", ["LlamaTokenizerFast", "GPT2Tokenizer", "Qwen2Tokenizer"])
@pytest.mark.parametrize("architecture", ["llama", "qwen2"])
def test_a_mislabelled_tokenizer_still_gives_the_ids_of_its_file(tmp_path, architecture, label):
    tiny.create(tmp_path, architecture, "r1")
    edit(tmp_path / "tokenizer_config.json", tokenizer_class=label)
    expected = Tokenizer.from_file(str(tmp_path / "tokenizer.json")).encode(TEXT, add_special_tokens=False).ids
    assert plain.open_chat(tmp_path).encode(TEXT) == expected


def test_a_tokenizer_that_loses_text_is_refused(tmp_path):
    file = str(tiny.create(tmp_path) / "tokenizer.json")
    lossy = Tokenizer.from_file(file)
    lossy.normalizer = normalizers.Replace(" ", "")
    lossy.save(file)
    with pytest.raises(UserError, match="does not give text back"):
        plain.open_chat(tmp_path)


def test_padding_and_truncation_saved_with_the_tokenizer_are_ignored(tmp_path):
    file = str(tiny.create(tmp_path) / "tokenizer.json")
    expected = plain.open_chat(tmp_path).prompts([TEXT, "?"])
    saved = Tokenizer.from_file(file)
    saved.enable_padding()
    saved.enable_truncation(8)
    saved.save(file)
    assert plain.open_chat(tmp_path).prompts([TEXT, "?"]) == expected


@pytest.mark.parametrize("tied", [False, True], ids=["untied", "tied"])
@pytest.mark.parametrize(("spare_rows", "added_rows"), [(0, 2), (1, 1), (13, 0)])
def test_new_tokens_take_spare_rows_first_and_the_matrix_never_shrinks(model, spare_rows, added_rows, tied):
    chat = plain.open_chat(model(tied=tied, spare_rows=spare_rows))
    ours, rounded = (Policy(chat.spec(precision)) for precision in ("fp32", "bf16"))
    embeddings, ids = ours.whole.get_input_embeddings().weight, list(chat.modes.choice_ids)
    assert len(embeddings) == len(ours.head.weight) == chat.config.vocab_size + added_rows
    assert (embeddings is ours.head.weight) == tied
    assert not embeddings[ids[0]].equal(embeddings[ids[1]])
    assert ours.head.weight[ids].equal(rounded.head.weight[ids].float())
