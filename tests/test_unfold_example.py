import re
import runpy
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

SCRIPT = runpy.run_path(str(Path(__file__).parents[1] / "examples" / "unfold.py"))


@pytest.fixture(autouse=True)
def scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    yield
    plt.close("all")


def test_without_arguments_it_translates_a_sensor_and_recovers_the_fold(capsys):
    SCRIPT["main"]([])
    translated, monotone, unfolded, plain = map(float, re.findall(r"-?\d\.\d+", capsys.readouterr().out))
    assert translated > 0.96
    assert monotone < 0
    assert plt.imread("translated.png").std() > 0.05
    # The ranks of 5000 uniform states are themselves about 0.006 from those states.
    assert unfolded < 0.015
    assert plain > 0.1
    assert plt.imread("unfolded.png").std() > 0.05


def test_a_wave_in_a_file_becomes_a_circle_line_by_line(capsys):
    phase = 0.2 * np.arange(1500)
    height = np.where(np.arange(1500) == 700, np.nan, np.sin(phase))
    pd.DataFrame({"site": "quay", "height": height}).to_csv("tide.csv", index=False)
    SCRIPT["main"](["tide.csv", "height", "--output", "results"])

    saved = pd.read_csv("results/unfolded.csv", index_col="line")
    assert list(saved.index) == list(range(2, 1502))
    assert list(np.flatnonzero(saved.isna().any(axis=1))) == [700, 708]
    turn = np.exp(1j * np.arctan2(*saved.to_numpy().T))
    assert max(abs(np.nanmean(turn * np.exp(sign * 1j * phase))) for sign in (1, -1)) > 0.98
    assert "1 of them missing" in capsys.readouterr().out
    assert Path("results/unfolded.png").exists()


@pytest.mark.parametrize(
    "content",
    [
        b"t,y\n0,1.5\n1,\n2,-20\n",
        b"\xef\xbb\xbfy,t\r\n1.5,0\r\nNaN,1\r\n-2e1,2\r\n\r\n,\r\n",
        b'"t", y ,\n"a, b","1.5",\nc, NA,\nd, -20 ,',
        b"y\n+1.5\nnan\n-20\n",
    ],
)
def test_ordinary_files_are_read_as_meant(content):
    Path("data.csv").write_bytes(content)
    assert_array_equal(SCRIPT["read_series"]("data.csv", "y"), [1.5, np.nan, -20])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"t;y\n0;1\n", r"holds \['t;y'\]"),
        (b"y,y\n0,1\n", "name 'y' once"),
        (b"y\n1,5\n2,5\n", "1 fields in line 2, saw 2"),
        (b'y\n1\n"1,500"\n', "line 3 has '1,500'"),
        (b"y\n1\ninf\n", "line 3 has 'inf'"),
        (b"y\n1\n\n2\n", "line 3 is empty"),
        (b"t,y\n0,1\n1,4\nTotal,5\n", "line 4 is the total"),
        (b"y\n", "no rows"),
        ("y\n1\n".encode("utf-16"), "utf-8"),
        (b"y\n1\n2\n", "Cannot unfold y"),
        (b"y\n" + b"7\n" * 50, "Cannot unfold y.*1 distinct"),
    ],
)
def test_other_files_get_a_message_and_no_result(content, message, capsys):
    Path("data.csv").write_bytes(content)
    with pytest.raises(SystemExit, match="1"):
        SCRIPT["main"](["data.csv", "y"])
    assert re.search(message, capsys.readouterr().err)
    assert not list(Path().glob("unfolded.*"))
