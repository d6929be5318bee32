import re
import runpy
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

EXAMPLES = Path(__file__).parents[1] / "examples"
SCRIPT = runpy.run_path(str(EXAMPLES / "unfold.py"))
read_series = runpy.run_path(str(EXAMPLES / "series_file.py"))["read_series"]


@pytest.fixture(autouse=True)
def scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(EXAMPLES)
    yield
    plt.close("all")


def test_without_arguments_it_searches_translates_a_sensor_and_recovers_the_fold(capsys):
    SCRIPT["main"]([])
    printed = capsys.readouterr().out
    predicted, translated, monotone, unfolded, plain = map(float, re.findall(r"-?\d\.\d+", printed))
    assert "n_delays=39" in printed
    assert predicted > 0.9
    assert plt.imread("predicted.png").std() > 0.05
    assert translated > 0.96
    assert monotone < 0
    assert plt.imread("translated.png").std() > 0.05
    # The ranks of 5000 uniform states are themselves about 0.006 from those states.
    assert unfolded < 0.015
    assert plain > 0.1
    assert plt.imread("unfolded.png").std() > 0.05


def test_a_wave_in_a_file_becomes_a_circle_with_one_row_for_each_row(capsys):
    phase = 0.2 * np.arange(1500)
    height = np.where(np.arange(1500) == 700, np.nan, np.sin(phase))
    pd.DataFrame({"site": "quay", "height": height}).to_csv("tide.csv", index=False)
    SCRIPT["main"](["tide.csv", "height", "--output", "results"])

    saved = pd.read_csv("results/unfolded.csv", index_col="row")
    assert list(saved.index) == list(range(1, 1501))
    assert list(np.flatnonzero(saved.isna().any(axis=1))) == [700, 708]
    turn = np.exp(1j * np.arctan2(*saved.to_numpy().T))
    assert max(abs(np.nanmean(turn * np.exp(sign * 1j * phase))) for sign in (1, -1)) > 0.98
    assert "from -0.99999 to 1, 1 of them missing" in capsys.readouterr().out
    assert [path.name for path in Path("results").glob("*.png")] == ["unfolded_height.png"]
    assert plt.gcf().axes[0].get_xlabel() == "height"


def test_the_series_of_a_shuffled_file_are_kept_apart(capsys):
    buoy, t = np.divmod(np.arange(1200), 200)
    table = pd.DataFrame({"buoy": buoy, "tick": t, "height": np.sin(0.2 * t + 2 * buoy)})
    results = []
    for rows in (table, table.sample(frac=1, random_state=0)):
        rows.to_csv("tide.csv", index=False)
        SCRIPT["main"](["tide.csv", "height", "--group", "buoy", "--time", "tick"])
        results.append(pd.read_csv("unfolded.csv", index_col="row").set_axis(rows.index).sort_index())
    assert_allclose(*results, atol=1e-6, equal_nan=False)
    assert "6 series, in the order of tick" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("content", "flags"),
    [
        (b"t,y\n0,1.5\n1,\n2,-2000\n", {}),
        (b"\xef\xbb\xbfy,t\r\n1.5,0\r\nNaN,1\r\n-2e3,2\r\n\r\n,\r\n", {}),
        (b'"site", y \n"a, b","1.5"\nc, NA\nd, -2000 ', {}),
        (b"y\n+1.5\n\n-2000\n", {}),
        (b"Tank 3;;;\n;;;\nt;Y;;\n0;1,5;;\n1;-200,0;;\n2;-2000;;\n;;;\n", {"na": ["-200"]}),
        (b"Tank 3\nt\ty\n0\t1.5\n1\t?\n2\t-2,000\n", {"na": ["?"], "decimal": "."}),
        (b"t;y\n0;1,500\n1;NA\n2;-2.000\n", {"decimal": ","}),
        (
            "t,y\n2024-01-01,1.5\n2024-01-01,\n,-2000\n".encode("utf-16"),
            {"encoding": "utf-16", "in_order": True},
        ),
    ],
)
def test_ordinary_files_are_read_as_meant(content, flags):
    Path("data[1].csv").write_bytes(content)
    assert_array_equal(read_series("data[1].csv", "y", **flags)[0].iloc[:, 0], [1.5, np.nan, -2000])


@pytest.mark.parametrize(
    ("content", "flags"),
    [
        ("observation_date,y\n2024-01-02,1\n2024-01-13,2\n", {}),
        ("Hour;Day;y\n00:00;2024-01-02;1\n00:00;2024-01-13;2\n", {}),
        ("Day;Hour;y\n02.01.24;0:00;1\n13.01.24;0:00;2\n", {"time_format": "%d.%m.%y %H:%M"}),
        ("when,y\n2024-01-02T01:00:00+01:00,1\n2024-01-13T02:00:00+02:00,2\n", {}),
        ("d,m,yr,y\n2,1,2024,1\n13,1,2024,2\n", {"time": ["yr", "m", "d"], "time_format": "%Y %m %d"}),
        ("date,y\n240102,1\n240113,2\n", {"time": ["date"], "time_format": "%y%m%d"}),
    ],
)
def test_times_are_read_as_meant(content, flags):
    Path("data.csv").write_text(content)
    frame, _, time = read_series("data.csv", "y", **flags)
    assert list(frame[time]) == list(pd.to_datetime(["2024-01-02", "2024-01-13"], utc=True))


@pytest.mark.parametrize(
    "spelling",
    [
        "%d/%m/%y",
        "%y-%m-%d",
        "%d.%m.%Y",
        "%d.%m.%Y %H:%M",
        "%m/%d/%Y %H:%M",
        "%d %b %Y",
        "%B %d %Y",
        "%Y-%m-%d %I:%M %p",
    ],
)
def test_dates_that_are_not_iso_are_read_only_by_their_format(spelling):
    times = pd.date_range("2024-03-01", periods=60, tz="UTC")[::-1]
    pd.DataFrame({"when": times.strftime(spelling), "y": np.arange(60)}).to_csv("data.csv", index=False)
    with pytest.raises(ValueError, match=r"--time-format.*--in-order"):
        read_series("data.csv", "y")
    assert list(read_series("data.csv", "y", time_format=spelling)[0]["when"]) == list(times)
    assert read_series("data.csv", "y", in_order=True)[2] is None


@pytest.mark.parametrize("flags", [{}, {"time": ["clock"]}, {"time_format": "%H:%M"}])
def test_a_clock_that_crosses_midnight_is_not_sorted(flags):
    Path("data.csv").write_text("clock,y\n23:58,1\n23:59,2\n00:00,3\n")
    with pytest.raises(ValueError, match="--in-order"):
        read_series("data.csv", "y", **flags)


@pytest.mark.parametrize(
    "cell", ["1. März 2024", "01MAR24", "Mar-24", "2024Q1", "Q1 2024", "2024-W05", "9:05"]
)
def test_other_spellings_of_a_time_stop_the_script(cell):
    Path("data.csv").write_text(f"when,y\n{cell},1\n", encoding="utf-8")
    with pytest.raises(ValueError, match="may be the time"):
        read_series("data.csv", "y")


@pytest.mark.parametrize("cell", ["junction 3", "marker1", "1.5e-05", "-3.25", "1.234.567", "2024"])
def test_labels_and_numbers_are_not_taken_for_times(cell):
    Path("data.csv").write_text(f"other,y\n{cell},1\n")
    assert read_series("data.csv", "y")[2] is None


def test_no_column_is_taken_for_the_time_by_its_name():
    Path("data.csv").write_text("year,quarter,y\n2020,4,1\n2021,1,2\n")
    assert read_series("data.csv", "y")[2] is None
    with pytest.raises(ValueError, match="--time-format"):
        read_series("data.csv", "y", time=["year", "quarter"])


COUNT = b"".join(b"%d,%d\n" % (i, i) for i in range(30))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"t;x\n0;1\n", "no column 'y'.*t;x"),
        (b"Tank 3\n\nt,y\n0,1\n1,2,5\n2,7\n", "(?s)Line: 5.*1,2,5.*Columns: 2 Found: 3"),
        (b't,y\n0,1\n"1,2\n2,7\n', "(?s)Line: 3.*unterminated quote"),
        (b"y,Y\n0,1\n", "2 columns named 'y'"),
        (b"day,y\n20240103,1\n20240102,2\n20240101,3\n", "'day' only falls.*--time.*--in-order"),
        (b'y\n1\n"1,500"\n', "row 2 has '1,500'.*--decimal"),
        (b"y\n1\ninf\n", "row 2 has 'inf'"),
        (b"t,y\n" + COUNT + b"Total,435\n", "row 31 has 435.*total"),
        (b"t,y\n0,-999\n" + COUNT, "row 1 has -999.*--na"),
        (b"id,on,y\na,2024-01-20,1\nb,2024-01-20,2\n", "(?s)duplicate times.*--group"),
        (b"id,y\n" + b"a,1\nb,2\n" * 10, "--group 'id'"),
        (b"y\n", "Cannot"),
        (b"", "Cannot read"),
        ("y\n1\n".encode("utf-16"), "--encoding"),
        (b"y\n1\n2\n", "Cannot unfold y"),
        (b"y\n" + b"7\n" * 50, "Cannot unfold y.*1 distinct"),
    ],
)
def test_malformed_or_ambiguous_files_get_a_message_and_no_result(content, message):
    Path("data.csv").write_bytes(content)
    with pytest.raises(SystemExit, match=message):
        SCRIPT["main"](["data.csv", "y"])
    assert not list(Path().glob("unfolded*"))
