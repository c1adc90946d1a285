"""From sampled token ids to what a grader may see. Importing this does not import torch."""

from bisect import bisect_left
from dataclasses import dataclass

from tokenizers import Tokenizer

from paretrain.core import CLOSE, OPEN, Candidate, Mode
from paretrain.models.spec import Modes


@dataclass(frozen=True)
class Reading:
    mode: Mode
    text: str
    """All that follows the mode prefix."""
    answer_start: int | None
    """Where the final answer starts in `text`. None if the response was cut off or its think tags are out of place."""

    @property
    def answer(self) -> str | None:
        return None if self.answer_start is None else self.text[self.answer_start :]


@dataclass(frozen=True)
class Reader:
    tokenizer: Tokenizer
    modes: Modes | None
    hidden_ids: frozenset[int]
    """Stop, padding and other special tokens; not the think tags, which may be special too."""
    opened: bool
    """The prompt itself opened a think block."""

    def read(self, candidate: Candidate) -> Reading:
        text = self._text(candidate, len(candidate.tokens))
        reasoning, closed, answer = text.rpartition(CLOSE)
        unclosed = not closed and (candidate.mode == "think" or self.opened or text.lstrip().startswith(OPEN))
        mode = candidate.mode or ("think" if unclosed or reasoning.replace(OPEN, "").strip() else "short")
        smuggled = bool(closed) and candidate.mode == "short"  # it would think without paying the penalty
        has_answer = not (candidate.truncated or unclosed or smuggled or OPEN in answer)
        return Reading(mode, text, len(text) - len(answer) if has_answer else None)

    def token_at(self, candidate: Candidate, text: str, end: int) -> int:
        """The index of the token that completes `text[:end]`."""
        wanted = text[:end]
        indices = range(len(candidate.tokens) - 1)
        return bisect_left(indices, True, key=lambda index: self._text(candidate, index + 1).startswith(wanted))

    def _text(self, candidate: Candidate, stop: int) -> str:
        start = len(self.modes.prefix(candidate.mode)) if self.modes and candidate.mode else 0
        shown = [token for token in candidate.tokens[start:stop] if token not in self.hidden_ids]
        text: str = self.tokenizer.decode(shown, skip_special_tokens=False)
        return text
