"""From text to token ids: the one place where prompts, mode prefixes and warm-up responses are encoded."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from tokenizers import Tokenizer
from transformers import AutoConfig, AutoTokenizer, PreTrainedTokenizerFast

from paretrain.core import CLOSE, OPEN, SHORT, Mode, Pair, UserError
from paretrain.models.reader import Reader
from paretrain.models.source import MODES_FILE, Source
from paretrain.models.spec import ModelSpec, Modes, Precision

PROBE = "Let  x = \\frac{1}{2},\n\n    so 2x is 1 (café, 数学)."


@dataclass(frozen=True)
class Style:
    """The two modes as text."""

    think: str
    short: str
    close: str = CLOSE


NATIVE = Style(f"{OPEN}\n", f"{OPEN}\n\n{CLOSE}\n\n", f"\n{CLOSE}\n\n")
DEDICATED = Style(OPEN, SHORT)


class Chat:
    """A model's tokenizer and template. It has no modes, and is just as the user gave it, until `add_modes`."""

    def __init__(self, source: Source, use_template: bool = True) -> None:
        self.source = source
        try:
            self.config = AutoConfig.from_pretrained(source.name, revision=source.revision, trust_remote_code=False)
            self.tokenizer = _load_tokenizer(source)
        except (OSError, ValueError) as error:
            raise UserError(f"model: cannot load {source.name}: {str(error).splitlines()[0]}") from error
        saved_file = source.file(MODES_FILE)
        saved = json.loads(saved_file.read_text("utf-8")) if saved_file else {}
        self.use_template = bool(self.tokenizer.chat_template) and use_template and saved.get("chat", True)
        self.stop_ids = self._stop_ids()
        self.exported = bool(saved)
        """We trained it, so its modes are part of it."""
        self.own_style: Style | None = Style(**saved["modes"]) if saved else self._native_style()
        """How the model already writes its two modes, if it has them."""
        self.style: Style | None = None
        self.modes: Modes | None = None
        self.new_tokens: dict[int, list[int]] = {}

    def add_modes(self, style: Style | None = None) -> Modes:
        """Use this style, or else the model's own, or else a token for each mode."""
        self.style = style = style or self.own_style or DEDICATED
        if self.use_template:
            self._leave_choice_open()
        if style == DEDICATED:
            for text in (OPEN, SHORT):
                if len(pieces := self.encode(text)) > 1:
                    self.tokenizer.add_tokens([text])
                    self.new_tokens[self.tokenizer.convert_tokens_to_ids(text)] = pieces
        think, short = self.encode(style.think), self.encode(style.short)
        self.modes = Modes(think, short, style.close, dedicated=style == DEDICATED)
        if self.modes.choice == min(len(think), len(short)):
            raise UserError(
                f"the tokens of {style.think!r} and {style.short!r} never differ, so no token chooses the mode; "
                "set modes.think and modes.short to two different openings"
            )
        return self.modes

    def spec(self, precision: Precision) -> ModelSpec:
        return ModelSpec(
            self.source.name, self.stop_ids, self.modes, self.new_tokens, precision, revision=self.source.revision
        )

    def reader(self) -> Reader:
        tags = {self.tokenizer.convert_tokens_to_ids(tag) for tag in (OPEN, CLOSE) if len(self.encode(tag)) == 1}
        special = {id_ for id_, token in self.tokenizer.added_tokens_decoder.items() if token.special}
        opened = self.use_template and self._render("?").rstrip().endswith(OPEN)
        hidden = frozenset((special - tags) | set(self.stop_ids))
        return Reader(self.tokenizer.backend_tokenizer, self.modes, hidden, opened)

    def encode(self, text: str) -> list[int]:
        return self._encode_all([text], special=False)[0]

    def prompts(self, texts: Sequence[str]) -> list[list[int]]:
        """The template writes its own BOS token; without a template, the tokenizer does."""
        rendered = [self._render(text) for text in texts] if self.use_template else list(texts)
        return self._encode_all(rendered, special=not self.use_template)

    def responses(self, pairs: Sequence[Pair], mode: Mode) -> list[list[int]]:
        """Never through the template, which may strip reasoning."""
        assert self.modes is not None
        texts = [p.reasoning + self.modes.close + p.long_answer if mode == "think" else p.short_answer for p in pairs]
        return [self.modes.prefix(mode) + ids + self.stop_ids[:1] for ids in self._encode_all(texts, special=False)]

    def _encode_all(self, texts: list[str], special: bool) -> list[list[int]]:
        backend = self.tokenizer.backend_tokenizer
        return [encoding.ids for encoding in backend.encode_batch_fast(texts, add_special_tokens=special)]

    def _render(self, text: str) -> str:
        messages = [{"role": "user", "content": text}]
        rendered: str = self.tokenizer.apply_chat_template(messages, tokenize=False, add_generation_prompt=True)
        return rendered

    def _leave_choice_open(self) -> None:
        """A template that opens a think block, or writes an empty one, would make the choice for the model.

        The cut is made in the template itself, so that the exported model has it too.
        """
        _, tag, tail = self._render("?").rpartition(OPEN)
        if tag and tail.strip() in ("", CLOSE):
            inner = self.tokenizer.get_chat_template().removesuffix("\n")
            self.tokenizer.chat_template = (
                "{% set prompt %}" + inner + "{% endset %}"
                "{{ prompt.removesuffix(" + json.dumps(tag + tail) + ") if add_generation_prompt else prompt }}"
            )

    def _native_style(self) -> Style | None:
        return NATIVE if self.use_template and CLOSE in self.tokenizer.get_chat_template() else None

    def _stop_ids(self) -> list[int]:
        """Every id that the model declares as an end, with the one that its template ends a turn with first."""
        generation = self.source.file("generation_config.json")
        declared = [
            self.tokenizer.eos_token_id,
            json.loads(generation.read_text("utf-8")).get("eos_token_id") if generation else None,
            getattr(self.config, "eos_token_id", None),
        ]
        ids = [
            id_ for entry in declared if entry is not None for id_ in (entry if isinstance(entry, list) else [entry])
        ]
        if not ids:
            raise UserError(f"model: {self.source.name} declares no end token; set eos_token in its tokenizer")
        if self.use_template:
            turns = [{"role": "user", "content": "?"}, {"role": "assistant", "content": PROBE}]
            after = self.tokenizer.apply_chat_template(turns, tokenize=False).rpartition(PROBE)[2]
            ids = [id_ for id_ in self.encode(after) if id_ in ids] + ids
        return list(dict.fromkeys(ids))


def _load_tokenizer(source: Source) -> Any:
    """tokenizer.json is the truth. The class that a checkpoint names can swap in another pre-tokenizer."""
    file = source.file("tokenizer.json")
    if file is None:
        raise UserError(f"model: {source.name} has no tokenizer.json; save its tokenizer with transformers first")
    raw = Tokenizer.from_file(str(file))
    raw.no_padding()
    raw.no_truncation()
    expected = raw.encode(PROBE, add_special_tokens=False).ids
    loaders: list[Any] = [AutoTokenizer, PreTrainedTokenizerFast]
    for loader in loaders:
        tokenizer = loader.from_pretrained(source.name, revision=source.revision, trust_remote_code=False)
        if loader is AutoTokenizer and _splitting(tokenizer.backend_tokenizer) != _splitting(raw):
            continue  # it may differ only on text that the probe lacks
        ids = tokenizer.encode(PROBE, add_special_tokens=False)  # this also switches padding and truncation off
        if ids == expected and tokenizer.backend_tokenizer.decode(ids).strip() == PROBE:
            return tokenizer
    raise UserError(f"model: the tokenizer of {source.name} does not give text back as it was; mend its tokenizer.json")


def _splitting(tokenizer: Tokenizer) -> str:
    return repr((tokenizer.normalizer, tokenizer.pre_tokenizer))
