"""Dates as days since 1970, from timestamps and from text such as `7 May 2021`, `04-Mar-21` or `3/4/21`."""

import datetime
import re
import warnings
from typing import TYPE_CHECKING, Any

import numpy as np

from .cells import Array

if TYPE_CHECKING:
    import pandas as pd

DAYS_A_YEAR = 365.2425
# As a column's format, `ISO` means that nothing is known about the order of day and month.
ISO = "ISO8601"
DAY_FIRST, MONTH_FIRST, YEAR_FIRST = "%d/%m/%Y", "%m/%d/%Y", "%Y/%m/%d"
# A date such as `20210304`, which is the only kind that is also a number.
COMPACT_DATE = r"(19|20)\d{6}"
# A column holds dates if at least this share of its cells do. Reading it then names a cell that does not.
MIN_SHARE = 0.9
# A sample of about this many words chooses the century, and the formats that are tried on all words.
SAMPLED_WORDS = 1000
# Two-digit years are put in the latest century that leaves their middle at most this many years from now.
YEARS_AHEAD = 15

_MONTH_NAMES = "january february march april may june july august september october november december"
_MONTHS = {
    name[:length]: str(number) for number, name in enumerate(_MONTH_NAMES.split(), 1) for length in (3, 4, 9)
}
_FIELD = r"(\d{1,4}|[a-z]{3,9})(?:st|nd|rd|th)?"
_WRITTEN = re.compile(
    rf"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,? )?{_FIELD}([-/., ]+){_FIELD}(?:[-/., ]+(\d{{1,4}}))?"
    r"(?:(?:,? |t|:| at )(\d\d?):(\d\d(?::\d\d(?:\.\d+)?)?) ?([ap]m)? ?(?:z|utc|gmt)?([-+]\d\d:?\d\d)?)?"
)
# SAS and Stata write `04mar2021`, which gets separators before it is parsed.
_JOINED = re.compile(r"^(\d\d?)([a-z]{3})(\d\d)")


def timestamps(cells: "pd.Series") -> "pd.Series":
    return cells.dt.to_timestamp() if cells.dtype.name.startswith("period") else cells


def days_of_stamps(stamps: "pd.Series") -> Array:
    """Days since 1970 in UTC, whatever the zone and resolution of `stamps`."""
    import pandas as pd

    stamps = pd.to_datetime(stamps, utc=True) if isinstance(stamps.dtype, pd.ArrowDtype) else stamps
    naive = stamps.dt.tz_convert(None) if stamps.dt.tz else stamps
    return (naive.to_numpy("datetime64[us]") - np.datetime64(0, "us")) / np.timedelta64(1, "D")


def _parsed(words: "pd.Series", date_format: str) -> Array:
    import pandas as pd

    return days_of_stamps(pd.to_datetime(words, format=date_format, errors="coerce", utc=True))


def _fields(first: str, separator: str, second: str, third: str | None, order: str) -> tuple[str, ...]:
    """The year, month and day, or () if the fields are no date. `order` decides only what they leave open."""
    if len(first) == 4 and first.isdigit():
        return (first, second, third or "1") if third or second in _MONTHS or separator == "/" else ()
    if third is None:  # a month: `March 2021`, `03/2021`, or Excel's `Mar-21`
        named = first in _MONTHS and (len(second) == 4 or separator == "-")
        return (second, first, "1") if named or (len(second) == 4 and separator == "/") else ()
    if first in _MONTHS:
        return third, first, second
    if order == YEAR_FIRST:
        return first, second, third
    if order == DAY_FIRST or second in _MONTHS or first == second:
        return third, second, first
    return (third, first, second) if order == MONTH_FIRST else ()


def _as_iso(word: str, order: str, first_year: int) -> str:
    if not (match := _WRITTEN.fullmatch(_JOINED.sub(r"\1 \2 \3", word.lower()))):
        return ""
    first, separator, second, third, hour, minutes, half, zone = match.groups()
    year, month, day = _fields(first, separator, second, third, order) or ("", "", "")
    if not year.isdigit() or len(year) not in (2, 4):
        return ""
    year = year if len(year) == 4 else str(first_year + (int(year) - first_year) % 100)
    hours = int(hour) % 12 + 12 * (half == "pm") if half else int(hour or 0)
    return f"{year}-{_MONTHS.get(month, month):0>2}-{day:0>2}T{hours:02}:{minutes or '00'}{zone or '+00:00'}"


def days_of_words(words: "pd.Series", date_format: str, first_year: int) -> Array:
    """Days since 1970, or NaN for a word that is no date.

    A word need not follow `date_format` exactly: it only gives the order of fields that could be mixed up.
    Two-digit years fall in the century that starts with `first_year`.
    """
    days = np.full(len(words), np.nan) if date_format == ISO else _parsed(words, date_format)
    rest = np.isnan(days) & words.str.match(r"\d{4}").to_numpy(bool)
    days[rest] = _parsed(words[rest], ISO)
    starts = {"%d": DAY_FIRST, "%m": MONTH_FIRST}
    order = YEAR_FIRST if date_format == YEAR_FIRST else starts.get(date_format[:2], ISO)
    rest = np.isnan(days)
    days[rest] = _parsed(words[rest].map(lambda word: _as_iso(word, order, first_year)), ISO)
    return days


def century_around(days: Array) -> int:
    """The first of the hundred years that have `days` in their middle."""
    days = days[~np.isnan(days)]
    return int(1970 + (days.min() + days.max()) / 2 / DAYS_A_YEAR) - 49 if len(days) else 1969


def _first_year(days: Array) -> int:
    """The start of a century that keeps the years of `days` in one run, judged by their last two digits."""
    years = np.unique(np.floor(1970 + (days[~np.isnan(days)] + 0.5) / DAYS_A_YEAR) % 100)
    gaps = np.diff(years, append=years[0] + 100)
    middle = int(years[gaps.argmax()] + gaps.max() / 2 + 50)
    latest = datetime.date.today().year + YEARS_AHEAD
    return latest - (latest - middle) % 100 - 49


def _candidate_formats(words: "pd.Series") -> list[str]:
    from pandas.tseries.api import guess_datetime_format

    word = words.iloc[0]
    if re.match(r"\d{4}-\d\d", word) or re.fullmatch(COMPACT_DATE, word):
        return [ISO]
    orders = [DAY_FIRST, MONTH_FIRST, YEAR_FIRST]
    if any(_as_iso(each, order, 1969) for each in words.iloc[:5] for order in orders):
        return [ISO, *orders]
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        guesses = {guess_datetime_format(word, dayfirst=first) for first in (False, not word[:4].isdigit())}
    return sorted(guess for guess in guesses if guess and "%Y" in guess and guess != "%Y")


def date_readings(words: "pd.Series", counts: Any) -> list[tuple[str, int, Array]]:
    """The format, first year and days of each way to read `words` as dates that is as good as the best.

    `counts` has each word's number of rows. The list is empty if the words are not dates.
    """
    sample = words.iloc[:: 1 + len(words) // SAMPLED_WORDS]
    sampled = {form: days_of_words(sample, form, 1969) for form in _candidate_formats(words)}
    days = {
        form: days_of_words(words, form, _first_year(each))
        for form, each in sampled.items()
        if np.isfinite(each).mean() > 0.5
    }
    shares = {form: counts @ ~np.isnan(each) / counts.sum() for form, each in days.items()}
    enough = max([MIN_SHARE, *shares.values()])
    readings = {
        form: (form, century_around(each), each) for form, each in days.items() if shares[form] >= enough
    }
    # Most dates such as `25/03/21` can also be read year first. That is rare, so it only counts as a rival
    # where it brings the dates much closer together, and never with a month's name or with full stops.
    spans = {form: np.nanmax(found) - np.nanmin(found) for form, (_, _, found) in readings.items()}
    if YEAR_FIRST in spans and len(spans) > 1:
        closer = 2 * spans.pop(YEAR_FIRST) < min(spans.values())
        if not closer or ISO in spans or re.match(r"\d+\.", words.iloc[0]):
            del readings[YEAR_FIRST]
    return list(readings.values())
