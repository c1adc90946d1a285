"""The grader for answers that are one number.

Every pattern either consumes the run of digits that it starts or looks a bounded distance, so time is linear.
"""

import re
from collections import deque
from collections.abc import Iterator
from fractions import Fraction

from paretrain.core import UserError, Verdict

MAX_LENGTH = 100
"""A longer number is no answer. Converting digits takes quadratic time."""

_SCALES = {"thousand": 10**3, "million": 10**6, "billion": 10**9, "trillion": 10**12}
_MINUS = r"[-\u2212\u2013]"
_CURRENCY = r"(?:\\?[$€£¥₹])"
_COMMA = r"(?:\{,\}|,\\!|,)"
_THIN_SPACE = r"(?:[ \u00a0\u2009\u202f]|\\,)"
# Takes all of "1,2,3" or "1.2.3", so that it is refused whole and not read in part.
_DIGITS = rf"(?:\d{{1,3}}(?:{_THIN_SPACE}\d{{3}}(?!\d))+|\d+|(?<![\w.])\.\d+)(?:(?:\.|{_COMMA})\d+)*"
_WELL_FORMED = re.compile(r"(?:[1-9]\d{0,2}(?:,\d{3})+|\d*)(?:\.\d+)?")
_NUMBER = re.compile(
    rf"""(?P<minus>(?<![\w)]){_MINUS}{_CURRENCY}?|\bnegative\ )?
    (?<![\d^])(?<!\^\{{)(?<!\b[cmk]m)(?<!\bm)  # Not the power in a unit.
    (?:
        (?:(?P<whole>\d{{1,9}})(?:\ (?=\d{{1,2}}/\d)|\ ?(?=\\[dt]?frac)))?
        (?:\\[dt]?frac\{{(?P<top>-?\d{{1,40}})\}}\{{(?P<bottom>\d{{1,40}})\}}
          |(?P<digits>{_DIGITS})(?:e(?P<exponent>[-+]?\d{{1,2}})(?!\d)|\ ?/\ ?(?P<divisor>{_DIGITS}))?)
    )
    (?:(?:\ |\ ?\\text\{{\ ?)(?P<scale>{"|".join(_SCALES)})\b)?""",
    re.VERBOSE | re.IGNORECASE,
)
_GOLD = re.compile(rf"\+?{_CURRENCY}? ?(.*?) ?(?:\\?%|{_CURRENCY})?\.?")

# What may stand between a marker and its number: markup, a currency, "about", "x =".
_LEAD = re.compile(
    r"(?:[\s*_`:=~≈+$€£¥₹<\[({]|\\[$(\[ ,!]|\\(?:text|math)[a-z]{0,4}\{|\\approx|about|approximately|[a-z] ?=){0,20}",
    re.IGNORECASE,
)
_BOX = r"\\(?:boxed|fbox) ?\{(?! ?\})"
_STEP = r"\**\d{1,2}[.)] \**[A-Za-z]"  # "1. Find the cost" is a heading or an item in a list.
_EXPLICIT = re.compile(rf"(?P<box>{_BOX})|####(?!#| ?{_STEP})")
_PHRASE = re.compile(
    rf"\banswer\**(?: is\b|:)(?![*: ]{{0,4}}\n{{1,2}}{_STEP})"
    r"|^A:(?=[^\w\n]{0,9}\d[\d,./]{0,40}[^\d\n]{0,40}$)",  # With more numbers, "A:" opens a whole solution.
    re.IGNORECASE | re.MULTILINE,
)
_BOLD = re.compile(r"\*\*(?=[^\w\s*]{0,3}\d[^*\n:]{0,40}\*\*)")
_SUM = re.compile(r" ?[-+*/x\u00d7\u00f7\u2212\\][^=\n]{0,80}(?<=[\d) ])=|(?: ?%)? ?=")

# A number with one of these beside it is a bound, a guess among several or a part of something else.
_OPERATOR = r"(?:[-+*/x\u00d7\u00f7\u2212\u2013]|\\times|\\cdot|\\div|\\pm|or|to)"
_BEFORE = re.compile(
    r"(?:\bthan|\bnot|\bbetween .*\d and|[≤≥≠√]|(?<![>\w=-])>|(?<!<)<|\\[lgn]eq?|\\[lg]t"
    rf"|sqrt[{{(]?|\d\)? ?{_OPERATOR}) ?(?:\*\*)?{_CURRENCY}?\Z|(?:\d:|\}}\{{)\Z",
    re.IGNORECASE,
)
_AFTER = re.compile(
    rf" ?{_OPERATOR} ?{_CURRENCY}?\(?-?\d|:\d| ?\^(?!\{{?\\circ)"
    r"|[²³+]| ?[¼½¾⅓⅔]| ?(?:\\pi|π|\\sqrt|√)| or (?:more|less|fewer)"
)
_LIST = re.compile(rf"(?:[,;]| and)? {_CURRENCY}?-?\d[\d,.]{{0,20}} ?(?:[,;}}\n]|\Z)")


def parse_number(text: str) -> Fraction | None:
    """The value of a text that is one number, perhaps with a currency or a percent sign, and nothing else."""
    bare = _GOLD.fullmatch(text.strip()) if len(text) <= MAX_LENGTH else None
    number = _NUMBER.fullmatch(bare[1]) if bare else None
    return _value(number) if number else None


def grade_number(gold: str, text: str) -> Verdict:
    """Compare the final number of `text` with `gold`, exactly. The gold plays no part in finding that number."""
    expected = parse_number(gold)
    if expected is None:
        raise UserError(f"The gold answer {gold[:40]!r} is not a number: correct it, or leave the problem out.")
    number = _final_number(text)
    if number is None or (value := _value(number)) is None:
        return Verdict("no_answer")
    start, end = number.span()
    if text[start - 1 : start] == "<" and text[end : end + 1] == ">":  # Brackets, not a bound.
        start, end = start - 1, end + 1
    if _BEFORE.search(text, max(0, start - 40), start) or _AFTER.match(text, end) or _LIST.match(text, end):
        return Verdict("no_answer")
    return Verdict("correct" if value == expected else "wrong", number[0], number.end())


def _final_number(text: str) -> re.Match[str] | None:
    for markers in (_EXPLICIT, _PHRASE):
        for marker in reversed(list(markers.finditer(text))):
            number = _number_after(text, marker.end())
            # A box is the answer whatever it holds, while the other markers also occur in prose.
            if number or marker.lastgroup == "box":
                return number
    last = _last(_NUMBER.finditer(text))
    bold = last and _last(_BOLD.finditer(text, text.rfind("\n", 0, last.start()) + 1))
    return (bold and _number_after(text, bold.end())) or last


def _number_after(text: str, position: int) -> re.Match[str] | None:
    """The number that starts here or, if it starts a sum such as "3 + 4 = 7", the result."""
    result = None
    while (lead := _LEAD.match(text, position)) and (number := _NUMBER.match(text, lead.end())):
        result = number
        if not (equals := _SUM.match(text, number.end())):
            break
        position = equals.end()
    return result


def _last(matches: Iterator[re.Match[str]]) -> re.Match[str] | None:
    return next(iter(deque(matches, maxlen=1)), None)


def _value(number: re.Match[str]) -> Fraction | None:
    if len(number[0]) > MAX_LENGTH:
        return None
    top = Fraction(number["top"]) if number["top"] else _decimal(number["digits"])
    bottom = _decimal(number["bottom"] or number["divisor"] or "1")
    if top is None or not bottom:
        return None
    value = (int(number["whole"] or 0) + top / bottom) * Fraction(10) ** int(number["exponent"] or 0)
    return value * _SCALES.get((number["scale"] or "").casefold(), 1) * (-1 if number["minus"] else 1)


def _decimal(digits: str) -> Fraction | None:
    plain = re.sub(f"{_THIN_SPACE}|{_COMMA}", ",", digits)
    return Fraction(plain.replace(",", "")) if _WELL_FORMED.fullmatch(plain) else None
