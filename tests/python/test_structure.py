"""The Rust library is built as docs/architecture.md says, and its public items have examples."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
SOURCE = ROOT / "crates/tensorcask/src"
TEXTS = {path.relative_to(SOURCE): path.read_text() for path in sorted(SOURCE.rglob("*.rs"))}
ROWS = re.findall(r"(?m)^\| (`.*?) \|", (ROOT / "docs/architecture.md").read_text().split("\n## ")[1])
DEPTHS = {module: depth for depth, row in enumerate(ROWS) for module in re.findall(r"`(\w+)`", row)}
# The macro that makes slices can be reached only through the root.
MACROS = {"s"}


def code_of(text):
    return re.sub(r"//.*", "", text.partition("#[cfg(test)]\nmod tests {")[0])


def files_of(module):
    return {path: code_of(text) for path, text in TEXTS.items() if path.parts[0].removesuffix(".rs") == module}


def first_names(code):
    """What follows `crate::`, also within its braces."""
    yield from re.findall(r"(?<![$\w])crate::(\w+)", code)
    for group in re.findall(r"(?s)\bcrate::\{(.*?)\};", code):
        while "{" in group:
            group = re.sub(r"\{[^{}]*\}", "", group)
        yield from (item.strip().split("::")[0] for item in group.split(",") if item.strip())


def test_every_module_is_drawn():
    assert {path.parts[0].removesuffix(".rs") for path in TEXTS} - {"lib", "fuzzing"} == set(DEPTHS)


@pytest.mark.parametrize("module", DEPTHS)
def test_imports_run_downwards(module):
    used = {(path, name) for path, code in files_of(module).items() for name in set(first_names(code)) - MACROS}
    upwards = [(str(path), name) for path, name in used if name != module and DEPTHS.get(name, 0) <= DEPTHS[module]]
    assert [(path, name) for path, name in upwards if not path.endswith("tests.rs")] == []


def test_only_the_formats_name_a_format():
    others = [path for path in ROOT.glob("crates/*/src/**/*.rs") if SOURCE / "formats" not in path.parents]
    named = [
        (path.name, name) for path in others for name in re.findall(r"\bFormat::[A-Z]\w+", code_of(path.read_text()))
    ]
    assert named == []


def test_unsafe_stays_in_its_modules():
    allowed = {str(path) for path, text in TEXTS.items() if "allow(unsafe_code)" in text}
    elsewhere = {path for path in allowed if not path.startswith(("buffer/", "kernels/"))}
    in_storage = {"storage/local/mapping.rs", "storage/local/signals.rs"}
    assert elsewhere == {"archive/open.rs", "codec/chunk/sequences.rs", *in_storage}


def test_every_public_function_is_called_in_an_example():
    docs = "\n".join(re.findall(r"(?m)^ *//[/!] ?(.*)", "\n".join(TEXTS.values())))
    examples = "\n".join(re.findall(r"(?ms)^```\w*\n(.*?)^```", docs))
    public = [
        (str(path), name)
        for path, text in TEXTS.items()
        for name in re.findall(r"(?m)^ *pub (?:const |unsafe )*fn (\w+)", code_of(text))
        if path.stem != "fuzzing" and name not in ("serialize", "deserialize")
    ]
    assert len(public) > 300
    assert [(path, name) for path, name in public if not re.search(rf"[.:]{name}(\(|::<)", examples)] == []
