"""Read the series that unfold.py works on from a table saved as text.

Only ISO dates are taken for the time unasked. What could be read in two ways is a
ValueError that names the flag that settles it.
"""

import calendar
import csv
import re
import tempfile
from pathlib import Path

import duckdb
import numpy as np
import pandas as pd

MISSING = ["", "nan", "na", "n/a", "#n/a", "null", "none"]
ISO_DATE = r"\d{4}[-/]\d\d?(?:$|[-/])"
MONTH = "|".join([*calendar.month_name[1:], *calendar.month_abbr[1:]])
LIKE_A_TIME = "|".join(
    [
        r"\d[-/:]\d",  # 1/3/24, 10:00
        r"\d\. ?\d\d?\.",  # 1.3.24
        rf"\b(?:{MONTH})\W*\d|\d\W*(?:{MONTH})(?:\b|\d)",  # Mar 1, 01Mar24
        r"[a-z]\d?\W+(?:19|20)\d\d\b|\b\d{4}\W?[mqw]\d",  # März 2024, Q1 2024, 2024-W05
    ]
)
# A column of text may tell series apart if each of its labels has this many rows on average.
ROWS_PER_SERIES = 10


def read_series(
    path,
    column,
    *,
    na=(),
    group=(),
    time=(),
    one_series=False,
    in_order=False,
    decimal=None,
    time_format=None,
    encoding=None,
):
    """Return a frame of the groups, `column` and the time, with the names of the groups and of the time."""
    if in_order and (time or time_format):
        raise ValueError("--in-order ignores the times, so it cannot go with --time or --time-format")
    table = read_table(path, column, encoding)
    column, group, time = find(table, column), [find(table, n) for n in group], [find(table, n) for n in time]
    table = table.dropna(how="all") if table.shape[1] > 1 else table
    others = table.drop(columns=[column, *group])

    frame = table[group].assign(**{column: read_readings(table[column], na, decimal)})
    clock = time or ([] if in_order else [name for name, cells in others.items() if may_be_time(cells)])
    if clock:
        frame[" ".join(clock)] = read_times(table[clock], time_format, decimal)
        if time_format and "%y" not in time_format.lower():
            refuse_wrapping(frame[" ".join(clock)], [table[name] for name in group])
    elif time_format:
        raise ValueError("--time-format needs --time, to name the columns that it describes")
    elif not in_order:
        refuse_countdown(others)
        if not (group or one_series):
            refuse_labels(others)
    return frame, group or None, " ".join(clock) or None


def read_table(path, column, encoding):
    """Return the cells as text. Whatever stands above the first line that names `column` is a title."""
    try:
        text = Path(path).read_text(encoding=encoding or "utf-8-sig")
    except UnicodeError as error:
        raise ValueError(f"{error}. Name the encoding, as in --encoding cp1252 or utf-16") from None
    name = rf""" *(?P<quote>["']?) *{re.escape(column.strip())} *(?P=quote) *"""
    header = re.search(rf"(?im)^(?:.*(?P<before>[,;|\t]))?{name}(?:(?P<after>[,;|\t]).*)?$", text)
    if not header:
        raise ValueError(f"it has no column {column!r}. It starts with {text[:200].splitlines()[:3]}")
    delimiter, quote = header["before"] or header["after"] or "\t", header["quote"] or '"'
    names = next(csv.reader([header[0]], delimiter=delimiter, quotechar=quote, skipinitialspace=True))
    # The header and the title keep their lines, so that DuckDB's line numbers are those of the file.
    n_above = text.count("\n", 0, header.end()) + 1
    text = "#\n" * n_above + re.sub(r"(?m)^ +$", "", text[header.end() + 1 :]).rstrip("\n") + "\n"
    dialect = {
        "sep": delimiter,
        "quotechar": quote,
        "escapechar": quote,
        "skiprows": n_above,
        "header": False,
    }
    offline = {"autoinstall_known_extensions": False, "autoload_known_extensions": False}
    with tempfile.TemporaryDirectory() as folder, duckdb.connect(config=offline) as database:
        # DuckDB would take the user's own path for a pattern or an address.
        copy = Path(folder) / "table.csv"
        copy.write_text(text, encoding="utf-8", newline="\n")
        columns = {f"column {place + 1}": "VARCHAR" for place in range(len(names))}
        try:
            table = database.read_csv(copy, auto_detect=False, columns=columns, **dialect).df()
        except duckdb.Error as error:
            # What follows the cause is advice on DuckDB's own options.
            raise ValueError(str(error).partition("Possible")[0].strip()) from None
    table = table.astype("string").apply(lambda cells: cells.str.strip()).replace("", None)
    table.columns = [name.strip() or default for name, default in zip(names, columns, strict=True)]
    return table.set_axis(range(1, len(table) + 1)).rename_axis("row")


def find(table, name):
    """Return the header's spelling of `name`."""
    matches = [column for column in table if column.casefold() == name.strip().casefold()]
    if len(matches) != 1:
        raise ValueError(f"it has {len(matches) or 'no'} columns named {name!r}. Its header is {list(table)}")
    return matches[0]


def read_readings(cells, na, decimal):
    """Return the cells as numbers, with NaN for missing ones."""
    is_missing = cells.isna() | cells.str.casefold().isin([code.casefold() for code in [*MISSING, *na]])
    readings = read_numbers(cells[~is_missing], decimal).reindex(cells.index)
    values = np.unique(readings.dropna())
    for extreme, *others in (values, values[::-1]) if not na and len(values) > 10 else ():
        if abs(extreme - others[0]) > np.ptp(others) / 2:
            raise ValueError(
                f"row {(readings == extreme).idxmax()} has {extreme:g}, far from all other readings. Delete "
                f"it if it is a total, pass --na={extreme:g} if it marks a missing reading, or else --na=NaN"
            )
    return readings.mask(readings.isin(pd.to_numeric([code.replace(",", ".") for code in na], "coerce")))


def read_numbers(cells, decimal):
    """Read text as numbers. With a stated `decimal` mark, the other one groups thousands."""
    digits = cells.str.replace("." if decimal == "," else ",", "") if decimal else cells
    has_comma = digits.str.contains(",")
    may_be_thousands = has_comma.any() and digits[has_comma].str.contains(r",\d{3}\b").all()
    if not decimal and (may_be_thousands or (has_comma.any() and digits.str.contains(r"\.").any())):
        row = has_comma.idxmax()
        raise ValueError(f"row {row} has {cells[row]!r}. Name the decimal mark: --decimal . or --decimal ,")
    numbers = pd.to_numeric(digits.str.replace(",", ".").str.replace("−", "-"), errors="coerce").astype(float)
    if not np.isfinite(numbers).all():
        row = np.isfinite(numbers).idxmin()
        raise ValueError(
            f"row {row} has {cells[row]!r} for {cells.name}, which is not a number. Mend it or, if it marks "
            f"a missing reading, pass --na={cells[row]!r}"
        )
    return numbers


def may_be_time(cells):
    """Tell whether most of a column looks like dates or times, in any spelling."""
    return cells.dropna().str.contains(LIKE_A_TIME, case=False).sum() > cells.count() / 2


def read_times(cells, time_format, decimal):
    """Return one column of numbers as it is. Join other columns into dates, ISO or of that format."""
    remedy = (
        "Name the time and its format, as in --time day hour --time-format '%d/%m/%y %H:%M', "
        "or pass --in-order to take the lines as they come"
    )
    if cells.isna().any(axis=None):
        raise ValueError(f"row {cells.isna().any(axis=1).idxmax()} has no time in {list(cells)}. {remedy}")
    # An ISO date goes before its time of day.
    names = sorted(cells, key=lambda name: not (time_format or cells[name].str.match(ISO_DATE).all()))
    text = (
        cells[names[0]].str.cat([cells[name] for name in names[1:]], sep=" ")
        if names[1:]
        else cells[names[0]]
    )
    if not time_format and text.str.fullmatch(r"[-+]?[.,\d]+([eE].*)?").all() and not may_be_time(text):
        return read_numbers(text, decimal)
    dates = text if time_format else text.where(text.str.match(ISO_DATE))
    times = pd.to_datetime(dates, format=time_format or "ISO8601", errors="coerce", utc=True)
    if times.hasnans:
        row, form = times.isna().idxmax(), time_format or "an ISO date, such as 2024-01-31 10:00"
        raise ValueError(
            f"{list(cells)} may be the time, but {text[row]!r} in row {row} is not {form}. {remedy}"
        )
    return times


def refuse_wrapping(times, labels):
    """Refuse times without a year that both rise and fall, as they do across midnight or New Year."""
    for _, series in times.groupby(labels) if labels else [(None, times)]:
        if not (series.is_monotonic_increasing or series.is_monotonic_decreasing):
            raise ValueError(
                f"the times in {times.name!r} have no year, and start over. Add the date to --time and "
                "--time-format, name separate series with --group, or pass --in-order"
            )


def refuse_countdown(others):
    """Refuse a column of numbers that only falls, as the time does if the newest row is first."""
    for name, cells in others.items():
        numbers = pd.to_numeric(cells.str.replace(",", "."), errors="coerce")
        if numbers.nunique() > 2 and numbers.is_monotonic_decreasing:
            raise ValueError(
                f"the column {name!r} only falls, and may be the time. If so, pass --time {name!r}, with "
                "--time-format if it holds dates such as 20240131; if not, pass --in-order"
            )


def refuse_labels(others):
    """Refuse a column of text that may tell series apart, as no times would show that they overlap."""
    for name, cells in others.items():
        is_text = cells.dropna().str.contains(r"^\s*[^\W\d]").all()
        if is_text and 1 < cells.nunique() <= len(cells) / ROWS_PER_SERIES:
            raise ValueError(
                f"the column {name!r} may mark {cells.nunique()} separate series. If so, pass --group "
                f"{name!r}; if not, pass --one-series"
            )
