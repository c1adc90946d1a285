from dataclasses import replace

import numpy as np
import pytest
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer, GenerationConfig

from paretrain.core import MODES, Pair
from paretrain.models import tensors
from paretrain.models.chat import Chat, Style
from paretrain.models.engine import Sampling
from paretrain.models.export import reloaded_logprobs, save_format, save_model
from paretrain.models.policy import Policy
from paretrain.models.source import locate
from tests import tiny
from tests.models import plain

PAIR = Pair("What  is the café's 6 * 7?", "6 sevens", "So 42.", "42")
SAMPLING = Sampling(32, 0.6, 0.95)


def export(chat, policy, folder, sampling=SAMPLING):
    tensors.write(policy.trainable().items(), folder / "weights")
    save_model(policy.spec, folder / "weights", folder / "model")
    save_format(chat, sampling, folder / "model")
    return folder / "model"


def probe(modes):
    target = plain.group(modes, 9, [1, 12])[1]
    return replace(target, positions=np.arange(len(target.response)), choice=None)


@pytest.mark.parametrize("lora", [False, True], ids=["full", "lora"])
@pytest.mark.parametrize("tied", [False, True], ids=["untied", "tied"])
@pytest.mark.parametrize(
    ("architecture", "style", "spare_rows"), [("llama", "llama", 0), ("qwen2", "chatml", 13), ("qwen3", "qwen3", 13)]
)
@torch.no_grad()
def test_plain_transformers_gets_the_trained_logprobs(model, tmp_path, architecture, style, spare_rows, tied, lora):
    source = model(architecture, style, tied=tied, spare_rows=spare_rows)
    policy = plain.moved(plain.spec_of(source, lora))
    folder, target = export(plain.open_chat(source), policy, tmp_path), probe(policy.spec.modes)
    loaded, problems = AutoModelForCausalLM.from_pretrained(folder, output_loading_info=True)
    assert not any(problems.values())
    assert not list(folder.glob("adapter*"))
    assert loaded.config.vocab_size == len(policy.head.weight)
    assert loaded.config.tie_word_embeddings == (tied and not policy.spec.modes.dedicated)
    exported = reloaded_logprobs(folder, target)
    torch.testing.assert_close(exported, policy([target], 1.0)[0], atol=1e-4, rtol=0)
    assert (exported - Policy(policy.spec)([target], 1.0)[0]).abs().mean() > 0.05


@torch.no_grad()
def test_an_adapter_is_scaled_by_alpha_over_rank_and_not_rounded_to_bf16(model, tmp_path):
    source, layer = model(), "layers.0.mlp.up_proj"
    policy = plain.moved(plain.spec_of(source, True, "bf16"), size=1e-4)
    a, b = (policy.get_parameter(f"body.{layer}.lora_{half}.default.weight").float() for half in "AB")
    before, after = (
        AutoModelForCausalLM.from_pretrained(folder).get_parameter(f"model.{layer}.weight")
        for folder in (source, export(plain.open_chat(source), policy, tmp_path))
    )
    torch.testing.assert_close(after - before, plain.LORA_ALPHA / plain.LORA_RANK * b @ a, atol=1e-7, rtol=0)


@pytest.mark.parametrize("style", tiny.FORMATS)
def test_the_tokenizer_the_template_and_the_stops_are_intact(model, tmp_path, style):
    source = model("llama", style)
    chat = plain.open_chat(source)
    folder = export(chat, Policy(chat.spec("fp32")), tmp_path)
    before, after = AutoTokenizer.from_pretrained(source), AutoTokenizer.from_pretrained(folder)
    if before.chat_template:
        turns = [{"role": "user", "content": PAIR.prompt}, {"role": "assistant", "content": "7"}]
        assert after.apply_chat_template(turns, tokenize=False) == before.apply_chat_template(turns, tokenize=False)
        asked = after.apply_chat_template(turns[:1], add_generation_prompt=True)["input_ids"]
        assert [asked] == chat.prompts([PAIR.prompt])  # so it too leaves the choice of mode to the model
    assert after.special_tokens_map == before.special_tokens_map
    assert after.encode(PAIR.prompt) == before.encode(PAIR.prompt)
    assert after.encode(chat.style.short, add_special_tokens=False) == chat.modes.short
    generation = GenerationConfig.from_pretrained(folder)
    assert generation.eos_token_id == chat.stop_ids
    assert (generation.do_sample, generation.temperature, generation.top_p, generation.top_k) == (True, 0.6, 0.95, 0)


@pytest.mark.parametrize(
    ("architecture", "style", "use_template", "modes"),
    [
        ("llama", "llama", True, None),
        ("llama", "llama", False, None),
        ("llama", "base", True, Style("Let me think.", "Let me answer.")),
        ("qwen2", "chatml", True, None),
        ("qwen2", "r1", True, None),
        ("qwen3", "qwen3", True, None),
    ],
)
@torch.no_grad()
def test_an_export_opens_again_with_the_same_modes_and_ids(model, tmp_path, architecture, style, use_template, modes):
    chat = Chat(locate(str(model(architecture, style, tied=True))), use_template)
    chat.add_modes(modes)
    policy = plain.moved(chat.spec("fp32"))
    again = plain.open_chat(export(chat, policy, tmp_path, Sampling(32, 0.0)))
    assert (again.own_style, again.modes, again.stop_ids, again.new_tokens) == (
        chat.style,
        chat.modes,
        chat.stop_ids,
        {},
    )
    assert again.prompts([PAIR.prompt]) == chat.prompts([PAIR.prompt])
    assert [again.responses([PAIR], mode) for mode in MODES] == [chat.responses([PAIR], mode) for mode in MODES]
    targets = plain.group(chat.modes, 5, [6, 6])
    torch.testing.assert_close(Policy(again.spec("fp32"))(targets, 1.0), policy(targets, 1.0), atol=1e-4, rtol=0)


def test_tensors_come_back_from_bounded_files_and_a_missing_one_is_named(tmp_path, monkeypatch):
    monkeypatch.setattr(tensors, "BUCKET_BYTES", 100)
    saved = {f"t{index}": torch.full((4, 4), float(index)).T for index in range(5)}
    tensors.write(saved.items(), tmp_path / "saved")
    assert len(list((tmp_path / "saved").iterdir())) == 3
    assert plain.same(dict(tensors.read(tmp_path / "saved", saved)), saved)
    (tmp_path / "saved" / "00002.safetensors").unlink()
    with pytest.raises(FileNotFoundError, match="lacks t4"):
        dict(tensors.read(tmp_path / "saved", saved))
