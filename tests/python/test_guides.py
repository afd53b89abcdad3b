"""The examples of each guide run in their order, in one folder, as a reader would type them.

These tests use whichever tensorcask Python finds, so they also serve for an installed wheel: pass `-o pythonpath=`.
"""

import doctest
import io
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

import tensorcask as tc

ROOT = Path(__file__).parents[2]
GUIDES = {page.stem: page for page in sorted(ROOT.glob("docs/guides/*.md"))}


def blocks(guide):
    return re.findall(r"(?ms)^```(\w*)\n(.*?)^```", GUIDES[guide].read_text())


def python(session, names):
    test = doctest.DocTestParser().get_doctest(session, {}, "guide", None, 0)
    test.globs, report = names, io.StringIO()
    result = doctest.DocTestRunner().run(test, out=report.write, clear_globs=False)
    assert result.attempted and not result.failed, report.getvalue()


def shell(script):
    """Returns all that a script prints, in which `tensorcask` is the command of the package under test."""
    assert "://" not in script, "the tests use no network"
    variables = os.environ | {"PYTHON": sys.executable, "PYTHONPATH": str(Path(tc.__file__).parents[1])}
    command = ["bash", "-ec", f'tensorcask() {{ "$PYTHON" -m tensorcask "$@"; }}\n{script}']
    done = subprocess.run(command, env=variables, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    assert done.returncode == 0, f"{script}\n{done.stdout}"
    return done.stdout


@pytest.mark.usefixtures("in_tmp_path")
@pytest.mark.filterwarnings("error::tensorcask.LossWarning")
@pytest.mark.parametrize("guide", GUIDES)
def test_a_guide_runs_as_printed(guide):
    names = {}
    for language, code in blocks(guide):
        if language == "pycon":
            python(code, names)
        elif language == "sh":
            assert shell(code) == "", code
        elif language == "console":
            for command, output in re.findall(r"(?m)^\$ (.*)\n((?:(?!\$ ).*\n)*)", code):
                assert shell(command) == output, command
        else:
            assert (guide, language) in [("simulation", "rust"), ("simulation", "cpp")], "nothing tests this example"
    assert names


@pytest.mark.parametrize(("language", "program"), [("rust", "heat.rs"), ("cpp", "heat.cpp")])
def test_compiled_examples_are_lines_of_a_tested_program(language, program):
    excerpts = [code for tag, code in blocks("simulation") if tag == language]
    assert excerpts
    for code in excerpts:
        # A search goes on where the last one ended, so the order counts.
        lines = map(str.strip, (ROOT / "examples/simulation" / program).read_text().splitlines())
        assert [line for line in code.splitlines() if line and line.strip() not in lines] == []
