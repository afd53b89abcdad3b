"""The examples in the docs and the docstrings run, and the stubs match the extension."""

import ast
import doctest
import inspect
import io
import re
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
import safetensors.torch
import torch

import tensorcask as tc
from arrays import assert_same
from tensorcask import _native

pytestmark = pytest.mark.usefixtures("in_tmp_path")
ROOT = Path(__file__).parents[2]
# test_guides.py runs the guides, whose examples in Python and in the shell build on each other.
PAGES = [page for page in sorted([ROOT / "README.md", *ROOT.glob("docs/**/*.md")]) if page.parent.name != "guides"]
GUIDE = (ROOT / "docs/python.md").read_text()
MODULES = [tc, tc.labelled, tc.dask, tc.torch]
PUBLIC = {module.__name__: module for module in MODULES}
PUBLIC |= {f"{m.__name__}.{name}": getattr(m, name) for m in MODULES for name in m.__all__ if name != "__version__"}


def run(tests):
    runner, report = doctest.DocTestRunner(), io.StringIO()
    for test in tests:
        runner.run(test, out=report.write)
    assert not runner.failures, report.getvalue()
    assert runner.tries


@pytest.mark.parametrize("page", [page for page in PAGES if "```pycon" in page.read_text()], ids=lambda page: page.name)
def test_the_examples_of_a_page(page):
    text = re.sub("(?m)^```.*", "", page.read_text())
    run([doctest.DocTestParser().get_doctest(text, {}, page.name, str(page), 0)])


@pytest.mark.parametrize("name", [name for name, item in PUBLIC.items() if ">>>" in item.__doc__])
def test_the_example_in_a_docstring(name):
    run([doctest.DocTestParser().get_doctest(PUBLIC[name].__doc__, {"np": np, "tc": tc}, name, None, 0)])


@pytest.mark.parametrize(("theirs", "ours"), re.findall(r"(?m)^\| `(.*)` \| `(.*tc\..*)` \|$", GUIDE))
def test_the_table_of_equivalents(theirs, ours):
    def outcome(source):
        a, path = np.arange(12.0).reshape(4, 3), "x.safetensors"
        writes = re.match(r'[\w.]+\.save\w*\(("x\.np.")|.*save_file|tc.save\(path', source)
        if not writes:
            np.save("x.npy", a)
            np.savez("x.npz", a=a)
            torch.save({"a": torch.from_numpy(a)}, "x.pt")
            safetensors.numpy.save_file({"a": a}, path, {"by": "me"})
        names = {"a": a, "arrays": {"a": a}, "path": path, "data": safetensors.numpy.save({"a": a})}
        result = eval(source, {**globals(), **names, "safe_open": safetensors.safe_open})
        if writes:
            (written,) = Path().iterdir()
            result = tc.load(written)
            written.unlink()
        return tc.loads(result) if isinstance(result, bytes) else result

    expected = outcome(theirs)
    expected = np.array(expected) if isinstance(expected, np.memmap) else expected
    got = outcome(ours)
    assert type(got) is type(expected)
    if isinstance(got, np.ndarray):
        assert_same(got, expected)
    assert repr(got) == repr(expected)


def members(item):
    """The public ones of a class, also those that it inherits from ours."""
    ours = [base for base in getattr(item, "__mro__", []) if base.__module__.startswith("tensorcask")]
    names = {name for base in ours for name in [*vars(base), *inspect.get_annotations(base)]}
    return [name for name in names if not name.startswith("_")]


@pytest.mark.parametrize("name", PUBLIC)
def test_all_that_is_public_has_a_docstring_and_an_example(name):
    item, (module, _, last) = PUBLIC[name], name.rpartition(".")
    if inspect.ismodule(item):
        assert {name for name in vars(item) if not name.startswith("_")} - {"dask", "torch"} <= set(item.__all__)
        return
    assert ">>>" in item.__doc__ or f".{last}(" in PUBLIC[module].__doc__
    for member in members(item):
        assert re.search(rf"\.{member}\b", item.__doc__), member
        value = getattr(item, member, None)
        assert value.__doc__ or not (callable(value) or isinstance(value, property)), member


def test_the_stubs_name_all_of_the_extension():
    def functions(body):
        return {node.name: node for node in body if isinstance(node, ast.FunctionDef | ast.ClassDef)}

    def public(names):
        return {name for name in names if not name.startswith("_")}

    stubs = functions(ast.parse((ROOT / "python/tensorcask/_native.pyi").read_text()).body)
    assert public(stubs) == public(vars(_native))
    for name, node in stubs.items():
        if isinstance(node, ast.ClassDef):
            assert public(functions(node.body)) == public(vars(getattr(_native, name))), name
