"""Times tensorcask beside the fastest other libraries. The exit status is 1 if a row misses its need."""

import argparse
import fnmatch
import importlib
import os
import pkgutil
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
sys.path.insert(1, str(ROOT / "python"))

import harness  # noqa: E402
import report  # noqa: E402
import rows  # noqa: E402


def find_rows() -> list[harness.Row]:
    # The peers read these when they are imported.
    for variable in ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "RAYON_NUM_THREADS", "POLARS_MAX_THREADS", "BLOSC_NTHREADS"):
        os.environ[variable] = str(harness.THREADS)
    for module in pkgutil.iter_modules(rows.__path__):
        importlib.import_module(f"rows.{module.name}")
    return harness.ROWS


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="rows to run, by name or glob; all by default")
    parser.add_argument("--list", action="store_true", help="name the rows, and run none")
    parser.add_argument("--repeats", type=int, default=5, help="timed calls of each contender (default: 5)")
    parser.add_argument("--no-huge-pages", action="store_true", help="turn them off for all rows and contenders")
    parser.add_argument("--scratch", type=Path, help="the folder for inputs and outputs (default: the temporary one)")
    parser.add_argument(
        "--write", nargs="?", type=Path, const=ROOT / "docs", help="write benchmarks.md and .svg there (default: docs)"
    )
    arguments = parser.parse_args()
    known = find_rows()
    for pattern in arguments.names:
        if not fnmatch.filter([row.name for row in known], pattern):
            parser.error(f"no row is called {pattern}; --list names them")
    chosen = [row for row in known if any(fnmatch.fnmatch(row.name, name) for name in arguments.names or ["*"])]
    if arguments.list:
        print("\n".join(f"{row.name:28}{row.title}" for row in chosen))
        return 0
    print(report.HEAD)
    results = []
    for row in chosen:
        results.append(harness.measure(row, arguments.repeats, arguments.scratch, not arguments.no_huge_pages))
        print(report.table_line(results[-1]), flush=True)
    if arguments.write:
        report.write_page(results, arguments.repeats, arguments.write)
    return int(any(result.ratio < result.row.need for result in results))


if __name__ == "__main__":
    sys.exit(main())
