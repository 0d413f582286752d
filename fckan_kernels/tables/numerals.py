"""Numbers as people write them: `1.234,5`, `12%`, `($1,200.50)` and durations such as `1:30:00`.

Each word is read twice, with a decimal point and with a decimal comma. A word such as `12,5` allows only one
of the two, and so shows which mark its column uses. A word such as `1.638` allows both, and is "unclear".
"""

import re
from decimal import Decimal
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from .cells import Array, distinct_words

if TYPE_CHECKING:
    import pandas as pd

PERCENT, DURATION = "%", "duration"
# `1:30` is hours and minutes, unless its column shows that it is minutes and seconds. The unit records which.
HOURS_MINUTES, MINUTES_SECONDS = "h:mm", "m:ss"
DURATIONS = (DURATION, HOURS_MINUTES, MINUTES_SECONDS)
TRUTH = {"true": 1, "false": 0}
# A word such as `1.500` is refused if, read as thousands, it is over this many times all other values.
STRAY_FACTOR = 100

_CURRENCY = r"(?:US|[ACR])?\$|[€£¥₹₽₩₺]|USD|EUR|GBP|CHF|JPY|CAD|AUD|INR|kr\.?|zł|Kč"
_NUMBER = re.compile(
    rf"(?P<sign>[-+(]?) ?(?P<before>{_CURRENCY})? ?(?P<inner_sign>[-(]?)"
    r"(?P<digits>[.,]?\d(?:[\d.,' ]*\d)?)(?P<exponent>[eE][-+]?\d{1,3})?"
    rf" ?(?P<after>%|{_CURRENCY})?(?P<close>\)?)"
)
# An accounting format writes 0 as a dash beside the currency.
_ZERO_AMOUNT = re.compile(rf"({_CURRENCY}) ?-|- ?({_CURRENCY})")
# For each decimal mark, the whole part and the fraction. Groups have three digits, or two as in India.
_DIGITS = {
    mark: re.compile(rf"(\d*|[1-9]\d{{0,2}}([{other}' ])(?:\d{{3}}\2|\d\d\2)*\d{{3}})(?:[{mark}](\d+))?")
    for mark, other in (".,", ",.")
}
_CLOCK = re.compile(
    r"(?:(-?\d+) days?,? \+?)?(-?)(\d+):([0-5]\d)(?::([0-5]\d(?:\.\d+)?))?(?: ?([AaPp])[Mm])?"
)
_LAP_TIME = re.compile(r"(\d+):([0-5]\d\.\d+)")
# Such as `3 days`, `1h 30min` or `PT5M`. A lone `3 m` or `1990s` is not taken for a duration.
_SPELLED_DURATION = re.compile(
    r"-?(\d+(\.\d+)? ?(days?|hours?|h|minutes?|min|seconds?|sec|ms) ?)+(\d+ ?m ?)?(\d+ ?s)?"
    r"|P(\d+D)?T(\d+[HMS])+"
)


class Numerals(NamedTuple):
    """Each word's value with a decimal `point` and with a decimal `comma` (NaN if it has none), and its unit.

    A percentage is a fraction, as a spreadsheet stores it, and a duration is in days.
    """

    point: Array
    comma: Array
    units: Any

    def values(self, mark: str) -> Array:
        return self.comma if mark == "," else self.point

    @property
    def readable(self) -> Any:
        return ~(np.isnan(self.point) & np.isnan(self.comma))

    @property
    def unclear(self) -> Any:
        return (self.point < self.comma) | (self.point > self.comma)

    def shown_mark(self) -> str:
        """The decimal mark that more words require, or "" if no word requires one."""
        points, commas = (int(np.sum(np.isnan(other) & self.readable)) for other in (self.comma, self.point))
        return "," if commas > points else "." if points else ""

    def unclear_mark(self) -> str:
        """The mark that the unclear words hold, or "" if they hold both or there are none."""
        points = (np.abs(self.point) < np.abs(self.comma))[self.unclear]
        return "" if points.any() == (~points).any() else "." if points.all() else ","

    def strays(self, mark: str) -> Any:
        """A mask of the few unclear words that `mark` makes far too large, as `1.500` among `2,25`."""
        sizes = np.abs(self.values(mark))
        others = sizes[~self.unclear & (sizes > 0)]
        tower = self.unclear_mark() != mark and len(others) > self.unclear.sum()
        return self.unclear & (
            tower and sizes[self.unclear].min(initial=np.inf) > STRAY_FACTOR * others.max()
        )


def _duration(word: str) -> tuple[float, str]:
    """The days and the unit, or NaN if `word` is no duration."""
    if lap := _LAP_TIME.fullmatch(word):
        return (60 * int(lap[1]) + float(lap[2])) / 86400, DURATION
    if clock := _CLOCK.fullmatch(word):
        days, minus, hours, minutes, seconds, half = clock.groups()
        hour = int(hours) % 12 + 12 * (half in "Pp") if half else int(hours)
        part = (3600 * hour + 60 * int(minutes) + float(seconds or 0)) / 86400
        unit = DURATION if days or seconds or half else HOURS_MINUTES
        return int(days or 0) + (-part if minus else part), unit
    if _SPELLED_DURATION.fullmatch(word):
        import pandas as pd

        return pd.to_timedelta(word, errors="coerce").total_seconds() / 86400, DURATION
    return np.nan, ""


def _numeral(word: str) -> tuple[float, float, str]:
    """The value with a decimal point, the value with a decimal comma, and the unit."""
    word = word.replace("\u2212", "-").replace("\u2019", "'")
    if not (match := _NUMBER.fullmatch(word)):
        if zero := _ZERO_AMOUNT.fullmatch(word):
            return 0.0, 0.0, zero[1] or zero[2]
        days, unit = _duration(word)
        return days, days, unit
    sign, unit = match["sign"] + match["inner_sign"], match["before"] or match["after"] or ""
    if len(sign) > 1 or (sign == "(") != bool(match["close"]) or (match["before"] and match["after"]):
        return np.nan, np.nan, ""
    minus = "-" if sign in ("-", "(") else ""
    exponent = int((match["exponent"] or "e0")[1:]) - 2 * (unit == PERCENT)
    point, comma = (
        float(f"{minus}{parts[1].replace(parts[2] or ' ', '')}.{parts[3] or 0}e{exponent}")
        if parts
        else np.nan
        for parts in (_DIGITS[mark].fullmatch(match["digits"]) for mark in ".,")
    )
    # Those who put one of these signs first write a decimal point, so `$1,200` is clear.
    if match["before"] in ("$", "US$", "£", "¥", "₹") and abs(point - comma) > 0:
        comma = np.nan
    return point, comma, unit


def plain_numbers(words: "pd.Series") -> Array:
    """The words that Python reads as numbers, and true and false as 1 and 0. The others are NaN."""
    import pandas as pd

    numbers = pd.to_numeric(words, errors="coerce").to_numpy(float, na_value=np.nan)
    return np.where(np.isnan(numbers), words.str.lower().map(TRUTH).to_numpy(float), numbers)


def _shows_minutes(words: "pd.Series", days: Array, units: Any) -> bool:
    """Whether a column's other times show that its `9:47` is minutes and seconds.

    A lap time such as `0:04.4` shows it. So do times that cross the hour, as from `59:30` to `1:02:03`.
    """
    short, long = 24 * days[units == HOURS_MINUTES], 24 * days[units == DURATION]
    crosses_hour = len(short) and len(long) and 24 < short.max() < 60 and 1 <= long.min() < 2
    return bool(crosses_hour or (len(long) and words.str.fullmatch(_LAP_TIME).any()))


def read_numerals(words: "pd.Series", minutes: bool = False) -> Numerals:
    """`minutes` says that `9:47` is known to be minutes and seconds."""
    point = plain_numbers(words)
    comma = np.where(words.str.contains(".", regex=False), np.nan, point)
    units = np.full(len(words), "", object)
    # Only the words that Python cannot read, and those like `1.638`, need the slower parser.
    slow = np.flatnonzero(np.isnan(point) | words.str.fullmatch(r"[-+]?\d{1,3}\.\d{3}").to_numpy(bool))
    for k, word in zip(slow, words.to_numpy()[slow], strict=True):
        point[k], comma[k], units[k] = _numeral(word)
    if minutes or _shows_minutes(words, point, units):
        short = units == HOURS_MINUTES
        point[short] = comma[short] = point[short] / 60
        units[short | (units == DURATION)] = MINUTES_SECONDS
    return Numerals(point, comma, units)


def numerals_of_cells(name: str, cells: "pd.Series", unit: str = "") -> tuple[Any, "pd.Series", Numerals]:
    """Each cell's index into the words, the words, and their values. `unit` is the training column's.

    A cell that is stored as a number among text has no decimal mark, so it has one value under both.
    """
    indices, words = distinct_words(name, cells)
    numerals = read_numerals(words, minutes=unit == MINUTES_SECONDS)
    if cells.dtype == object:
        stored = indices[[isinstance(cell, float | np.floating | Decimal) for cell in cells]]
        numerals.comma[stored] = numerals.point[stored]
    return indices, words, numerals


def is_currency(unit: str) -> bool:
    return unit not in ("", PERCENT, *DURATIONS)


def common_unit(numerals: Numerals) -> tuple[str, Any]:
    """The unit that most words have, and a mask of the words that do not go with it.

    A bare 0 goes with any unit, and any bare number goes with a currency.
    """
    bare = numerals.units == ""
    if bare.all():
        return "", ~bare
    units, counts = np.unique(numerals.units[~bare], return_counts=True)
    unit = str(units[counts.argmax()])
    needs_unit = bare & numerals.readable & (numerals.point != 0) & (not is_currency(unit))
    if needs_unit.sum() > counts.max():
        return "", ~bare
    return unit, needs_unit | (~bare & (numerals.units != unit))
