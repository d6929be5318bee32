"""Read the series that unfold.py works on from a table saved as text.

DuckDB works out the delimiter. Whatever could be read in two ways is a ValueError that names the line
and the flag that settles it.
"""

import csv
import io
import re
import tempfile
import warnings
from pathlib import Path

import duckdb
import numpy as np
import pandas as pd
from pandas.tseries.api import guess_datetime_format

MISSING = ["", "nan", "na", "n/a", "#n/a", "null", "none"]
SUMMARIES = r"(?:grand |sub)?(?:totals?|sum|mean|average):?"
# Columns with these names give the time. A capital T alone is usually a temperature.
TIME_NAMES = r"t|(?i:date|time|date[ _]?time|timestamp|step|year|quarter|month|week|day|hour|minute|second)"
# A column of labels that marks separate series gives at least two of them this many rows.
LEAST_SERIES_ROWS = 10
# A code for missing readings lies this many usual spacings beyond the nearest true readings.
CODE_DISTANCE = 20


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
    """Return a frame of `column` and of any group and time, indexed by line, and the names of those two."""
    rows, delimiter = read_rows(path, encoding)
    table = below_header(rows, column, delimiter, decimal)
    column, group, time = find(table, column), [find(table, n) for n in group], [find(table, n) for n in time]
    filled = (table != "").any(axis=1)
    others = table[filled].drop(columns=[column, *group])

    readings = read_readings(table.loc[filled, column], na, decimal, delimiter)
    refuse_summary(readings, others)
    frame = table.loc[filled, group].assign(**{column: readings})
    clock = time or ([] if in_order else list(others.columns[others.columns.str.fullmatch(TIME_NAMES)]))
    if not (group or one_series or in_order):
        refuse_many_series(others.drop(columns=clock))
    time_name = " ".join(clock)
    if clock:
        try:
            frame[time_name] = read_times(table.loc[filled, clock], time_format, decimal, delimiter)
            refuse_repeated_times(frame[[*group, time_name]])
        except ValueError as error:
            way_out = "" if time else ". To take the lines in their order, pass --in-order"
            raise ValueError(f"{error}{way_out}") from None
    elif not filled.all():
        raise ValueError(f"line {filled.idxmin()} is empty; delete it, or write NaN for a missing reading")
    return frame, group or None, time_name or None


def read_rows(path, encoding):
    """Return the cells of each line by its number, and the delimiter."""
    try:
        text = Path(path).read_text(encoding=encoding or "utf-8-sig")
    except UnicodeError as error:
        raise ValueError(f"{error}. Name the encoding, as in --encoding cp1252 or utf-16") from None
    offline = {"autoinstall_known_extensions": False, "autoload_known_extensions": False}
    with tempfile.TemporaryDirectory() as folder, duckdb.connect(config=offline) as database:
        # DuckDB would take the user's path for a pattern or an address.
        copy = Path(folder) / "table.csv"
        copy.write_text(text, encoding="utf-8")
        query = "SELECT Delimiter FROM sniff_csv(?, ignore_errors = true, null_padding = true)"
        try:
            (delimiter,) = database.execute(query, [str(copy)]).fetchone()
        except duckdb.Error as error:
            raise ValueError(f"it is not a table. {str(error).splitlines()[0]}") from None
    # DuckDB's own reader drops empty lines and leading ones, and gives no line numbers.
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True, strict=True)
    rows = {}
    try:
        for row in reader:
            rows[reader.line_num] = [cell.strip() for cell in row]
    except csv.Error as error:
        raise ValueError(f"line {reader.line_num} has unbalanced quotes: {error}") from None
    return rows, delimiter


def below_header(rows, column, delimiter, decimal):
    """Return the cells from the first to the last filled line under the one that names `column`."""
    naming = [line for line, row in rows.items() if plain(column) in map(plain, row)]
    if not naming:
        widest = max([row for row in rows.values() if any(row)][:20], key=len, default=[])
        if not widest:
            raise ValueError("it is empty")
        raise ValueError(f"no line names the column {column!r}. The first full line holds {widest}")
    header = max(naming, key=lambda line: len(rows[line]))
    names = rows[header]
    filled = [line for line, row in rows.items() if line > header and any(row)]
    if not filled:
        raise ValueError("there are no rows below the header")
    body = {line: row for line, row in rows.items() if filled[0] <= line <= filled[-1]}
    if len(names) == 1 and decimal:
        body = {line: [delimiter.join(row)] for line, row in body.items()}
    n_named = max(place for place, name in enumerate(names, 1) if name)
    for line, row in body.items():
        if any(row[len(names) :]) or (any(row) and len(row) < n_named):
            remedy = "if its commas are decimal, pass --decimal ," if len(names) == 1 else "mend or delete it"
            raise ValueError(f"line {line} has {len(row)} fields, but the header has {len(names)}; {remedy}")
    cells = [(row + [""] * n_named)[:n_named] for row in body.values()]
    return pd.DataFrame(cells, index=list(body), columns=names[:n_named], dtype=str)


def plain(name):
    return " ".join(name.casefold().replace("_", " ").split())


def find(table, name):
    """Return the header's spelling of `name`."""
    names = list(table.columns)
    matches = [n for n in names if n == name] or [n for n in names if plain(n) == plain(name)]
    if len(matches) != 1:
        raise ValueError(f"the header must name {name!r} once, but it holds {names}")
    return matches[0]


def read_readings(cells, na, decimal, delimiter):
    """Return the cells as numbers, with NaN for missing ones."""
    known = cells[~cells.str.casefold().isin(MISSING + [code.casefold() for code in na])]
    readings = read_numbers(known, decimal, delimiter).reindex(cells.index)
    if not na:
        refuse_missing_code(readings.dropna())
    return readings.mask(readings.isin(pd.to_numeric([code.replace(",", ".") for code in na], "coerce")))


def read_numbers(cells, decimal, delimiter):
    """Read the cells with the one decimal mark that suits them all. The other may group thousands."""
    cells = cells.str.replace("−", "-")
    attempts = []
    for mark in decimal or ".,":
        thousands = "[\\s'’\u00a0\u202f" + {".": ",", ",": "."}[mark] + "]"
        grouped = cells.str.fullmatch(rf"[+-]?[1-9]\d{{0,2}}(?:{thousands}\d{{3}})+(?:[{mark}]\d*)?")
        digits = cells.mask(grouped, cells.str.replace(thousands, "", regex=True))
        numbers = pd.to_numeric(digits.str.replace(mark, "."), errors="coerce").astype(float)
        attempts.append(numbers.where(np.isfinite(numbers) & ~digits.str.contains(thousands)))
    best = max(attempts, key=pd.Series.count)
    if best.hasnans:
        line = best.isna().idxmax()
        raise ValueError(
            f"line {line} has {cells[line]!r}, which is not a number like the others. Mend it or, if it "
            f"stands for a missing reading, pass --na={cells[line]!r}"
        )
    differs = attempts[0] != attempts[-1]
    three_decimals = delimiter != ";" and cells.str.contains(".", regex=False).all()
    if differs.any() and not (attempts[0].hasnans or attempts[-1].hasnans or three_decimals):
        line = differs.idxmax()
        raise ValueError(
            f"line {line} has {cells[line]!r}, which may be {attempts[0][line]:g} or {attempts[1][line]:g}. "
            "Name the decimal mark: --decimal . or --decimal ,"
        )
    return best


def read_times(cells, time_format, decimal, delimiter):
    """Read one column of numbers, or join the columns and read them as dates, in UTC if they have a zone."""
    text = cells.iloc[:, 0].str.cat(cells.iloc[:, 1:], sep=" ") if cells.shape[1] > 1 else cells.iloc[:, 0]
    if not time_format and cells.shape[1] == 1 and text.str.fullmatch(r"[+-]?\d*[.,]?\d+(?:[eE].*)?").any():
        return pd.to_numeric(read_numbers(text, decimal, delimiter), downcast="integer")
    formats = [time_format]
    if not time_format:
        text = text.str.replace(r" (\d\d?)\.(\d\d)\.(\d\d)$", r" \1:\2:\3", regex=True)
        with warnings.catch_warnings(action="ignore"):
            guesses = [guess_datetime_format(text.iloc[0], dayfirst=first) for first in (False, True)]
        # Nobody writes the year, then the day, then the month.
        formats = ["ISO8601", "%H:%M:%S", "%H:%M", *(f for f in guesses if f and not re.match("%Y.?%d", f))]
    attempts = [pd.to_datetime(text, format=f, errors="coerce", utc=True) for f in formats]
    best = max(attempts, key=pd.Series.count)
    remedy = "Give the format, as in --time-format '%d/%m/%Y %H:%M'"
    if best.hasnans:
        line = best.isna().idxmax()
        raise ValueError(f"line {line} has {text[line]!r}, which is not a time like the others. {remedy}")
    for other in attempts:
        if not other.hasnans and (other != best).any():
            line = (other != best).idxmax()
            raise ValueError(f"line {line} has {text[line]!r}, with the day or the month first. {remedy}")
    return best


def refuse_summary(readings, others):
    """Refuse a line that sums up the others."""
    labelled = others.apply(lambda cells: cells.str.fullmatch(SUMMARIES, case=False)).any(axis=1)
    if abs(readings.iloc[-1] - readings.iloc[:-1].sum()) < 1e-6 * abs(readings.iloc[-1]):
        raise ValueError(f"line {readings.index[-1]} is the total of the lines above it; delete it")
    if 0 < labelled.sum() < len(readings) / 2:
        raise ValueError(f"line {labelled.idxmax()} is a total or a mean of other lines; delete it")


def refuse_missing_code(readings):
    """Refuse a value such as -999 that stands far apart from all other readings."""
    values = np.unique(readings)
    for code, *nearest in (values[:11], values[::-1][:11]) if len(values) > 20 else ():
        apart = abs(code - nearest[0]) > CODE_DISTANCE * np.median(np.abs(np.diff(nearest)))
        is_code = readings == code
        if apart and abs(code) >= 99 and (is_code.sum() > 2 or set(f"{abs(code):g}") <= set("9.")):
            raise ValueError(
                f"line {is_code.idxmax()} has {code:g}, far from all other readings. If it stands for a "
                f"missing reading, pass --na={code:g}; if not, pass --na=NaN"
            )


def refuse_repeated_times(keys):
    repeated = keys.duplicated()
    if repeated.any():
        line = repeated.idxmax()
        first = (keys == keys.loc[line]).all(axis=1).idxmax()
        raise ValueError(
            f"lines {first} and {line} have the same {' and '.join(keys.columns)}. Name the columns that "
            "tell the series apart with --group, or all columns of the time with --time"
        )


def refuse_many_series(others):
    """Refuse a column of labels that come one block after another, or in turn."""
    for name, cells in others.items():
        labels = pd.factorize(cells[cells != ""])[0]
        n_labels = labels.max(initial=0) + 1
        in_blocks, in_turn = np.all(np.diff(labels) >= 0), np.all(labels[n_labels:] == labels[:-n_labels])
        if np.sum(np.bincount(labels) >= LEAST_SERIES_ROWS) > 1 and (in_blocks or in_turn):
            raise ValueError(
                f"the column {name!r} seems to mark {n_labels} separate series. If so, pass --group "
                f"{name!r}; if not, pass --one-series"
            )
