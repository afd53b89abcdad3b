"""The benchmark's harness keeps to its method."""

import numpy as np
import pytest

import harness
import report


def test_contenders_take_turns_on_new_paths_after_a_check(tmp_path):
    calls = []

    def contender(name):
        def call(out):
            assert not out.exists()
            out.write_text("same")
            calls.append(name)

        return call

    def setup(folder):
        def check(ours, theirs):
            calls.append(ours.read_text() == theirs.read_text())

        return harness.Contest(contender("a"), {"peer": contender("b")}, contender("c"), writes=".txt", check=check)

    result = harness.measure(harness.Row("name", "title", 1, setup), 2, tmp_path)
    assert calls == ["a", "b", True, *"aabbcc" * 2]
    assert result.fastest_peer == "peer"
    assert not list(tmp_path.iterdir())


def test_a_wrong_result_is_not_timed(tmp_path):
    contest = harness.Contest(lambda: {"x": np.zeros(2)}, {"peer": lambda: {"x": -np.zeros(2)}})
    with pytest.raises(AssertionError, match="differ"):
        harness.measure(harness.Row("name", "title", 1, lambda folder: contest), 1, tmp_path)


def test_the_ratio_is_to_the_fastest_peer():
    seconds = {harness.OURS: 0.01, "slow": 0.5, "fast": 0.03, harness.FLOOR: 0.005}
    line = report.table_line(harness.Result(harness.Row("name", "title", 4, None), seconds))
    assert line == "| title | 10.0 | fast 30.0; slow 500 | 5.0 | **3.00** | 4, missed |"
