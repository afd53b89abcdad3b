"""Results as a Markdown table, a chart, and the page that holds both."""

import os
import platform
import re
import sys
import textwrap
from collections.abc import Sequence
from importlib import metadata
from pathlib import Path

from harness import FLOOR, OURS, THREADS, Result

HEAD = "| workload | tensorcask, ms | peers, ms | floor, ms | ratio | need |\n|---|--:|---|--:|--:|--:|"


def _ms(seconds: float) -> str:
    return f"{seconds * 1000:.{0 if seconds >= 0.1 else 1}f}"


def table_line(result: Result) -> str:
    seconds, row = result.seconds, result.row
    peers = sorted(seconds.keys() - {OURS, FLOOR}, key=seconds.__getitem__)
    cells = [
        row.title,
        _ms(seconds[OURS]),
        "; ".join(f"{peer} {_ms(seconds[peer])}" for peer in peers),
        _ms(seconds[FLOOR]) if FLOOR in seconds else "",
        f"**{result.ratio:.2f}**",
        f"{row.need:g}" + (", missed" if result.ratio < row.need else ""),
    ]
    return f"| {' | '.join(cells)} |"


def _machine() -> str:
    info = Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.*)", info.read_text()) if info.exists() else None
    return f"{model[1] if model else platform.machine()} with {os.cpu_count()} cores, {platform.system()}"


def _versions() -> str:
    """Those of the packages in requirements.txt that the run has used."""
    lines = (Path(__file__).parent / "requirements.txt").read_text().splitlines()
    listed = {re.split("[^\\w-]", line)[0].lower() for line in lines} - {"huggingface_hub", "matplotlib"}
    loaded = (names for module, names in metadata.packages_distributions().items() if module in sys.modules)
    used = sorted({name for names in loaded for name in names if name.lower() in listed})
    return ", ".join(f"{name} {metadata.version(name)}" for name in used)


def write_chart(results: Sequence[Result], path: Path) -> None:
    import matplotlib
    from matplotlib.figure import Figure

    ranked = sorted(results, key=lambda result: result.ratio)
    figure = Figure(figsize=(10, 0.9 + 0.34 * len(ranked)), layout="constrained")
    axes = figure.subplots()
    titles = [textwrap.fill(result.row.title, 72) for result in ranked]
    # Bars start at 1, where both are as fast, so that a loss points the other way.
    colours = ["#2a6fb0" if result.ratio >= 1 else "#c4502f" for result in ranked]
    bars = axes.barh(titles, [result.ratio - 1 for result in ranked], left=1, height=0.6, color=colours)
    axes.bar_label(bars, [f"{result.ratio:.1f}x {result.fastest_peer}" for result in ranked], padding=4, fontsize=9)
    axes.set_xscale("log")
    axes.set_xlim(min(1, ranked[0].ratio / 2), ranked[-1].ratio * 3)
    axes.xaxis.set_major_formatter("{x:g}x")
    axes.tick_params(which="minor", labelbottom=False)
    axes.tick_params(axis="y", length=0, labelsize=9)
    axes.set_xlabel("the fastest peer's time over tensorcask's")
    axes.spines[["top", "right"]].set_visible(False)
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "tensorcask"}):
        figure.savefig(path, metadata={"Date": None})


def write_page(results: Sequence[Result], repeats: int, folder: Path) -> None:
    write_chart(results, folder / "benchmarks.svg")
    method = [
        f"`scripts/bench --write` writes this page. These rows ran on {_machine()}, "
        f"Python {platform.python_version()}, with {_versions()}.",
        f"All runs in one Python process with a warm page cache unless the row says otherwise, and with "
        f"{THREADS} threads for each library that takes any. Contenders take turns, each timed call follows an "
        f"untimed one, and the median of {repeats} counts."
        " Outputs go to new paths and are not synced. Results are checked against each peer's before timing.",
        "The **ratio** is the fastest peer's time over ours, and the **need** is the least that we aim for. The "
        "**floor** of a load is `pread` from those threads into huge pages; of a save, a plain `write`; of a map, the "
        "page faults alone; over HTTP, one request that is received straight into memory. Times drift from run to run, "
        "so compare only within a row. On a virtual machine, a call that is given memory which the host has taken back "
        "can take several times as long, and so can a floor.",
    ]
    parts = [
        "# Benchmarks",
        "![How many times as fast as the fastest peer each workload runs](benchmarks.svg)",
        "\n".join([HEAD, *map(table_line, results)]),
        "## Method",
        *(textwrap.fill(paragraph, 120) for paragraph in method),
    ]
    (folder / "benchmarks.md").write_text("\n\n".join(parts) + "\n")
