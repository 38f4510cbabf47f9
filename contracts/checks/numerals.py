"""Numbers as people write them."""

from decimal import Decimal, InvalidOperation

import regex

_DIGITS = r"(?:\d{1,3}(?:,\d{3})+(?!\d)|\d+)(?:\.\d+)?|(?<![\w.)\]])\.\d+"
UNSIGNED = regex.compile(_DIGITS)
SIGNED = regex.compile(rf"(?:(?<!\w)[-\N{{MINUS SIGN}}]\p{{Sc}}?)?(?:{_DIGITS})(?:[eE][-+]?\d{{1,3}}(?!\d))?")

_SMALL = "zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen sixteen"
_WORDS = {word: n for n, word in enumerate([*_SMALL.split(), "seventeen", "eighteen", "nineteen"])}
_TENS = {"twenty": 20, "thirty": 30, "forty": 40, "fifty": 50, "sixty": 60, "seventy": 70, "eighty": 80, "ninety": 90}
_SPELT = regex.compile(
    rf"\b(?:({'|'.join(_TENS)})(?:[- ]({'|'.join(_SMALL.split()[1:10])}))?|({'|'.join(_WORDS)}))\b",
)


def value_of(numeral: str) -> Decimal:
    return Decimal(regex.sub(r"[,\p{Sc}]", "", numeral).replace("\N{MINUS SIGN}", "-"))


def number_in(text: str) -> Decimal | None:
    """The number that the text is, with or without a currency sign."""
    numeral = SIGNED.fullmatch(regex.sub(r"^[+\p{Sc}]\s?", "", text.strip()))
    try:
        return value_of(numeral[0]) if numeral else None
    except InvalidOperation:  # a digit that is newer than this Python's Unicode tables
        return None


def spelt_numbers(text: str) -> set[Decimal]:
    """English words for 0 to 99."""
    found = _SPELT.findall(text.lower())
    return {Decimal(_TENS.get(tens, 0) + _WORDS.get(unit or small, 0)) for tens, unit, small in found}


def written(number: float | Decimal) -> str:
    """Without an exponent or trailing zeros."""
    text = f"{Decimal(str(number)):f}"
    return text.rstrip("0").removesuffix(".") if "." in text else text
