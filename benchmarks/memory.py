"""Peak memory and time per row beyond `memory_limit`, against a fit in memory: `uv run benchmarks/memory.py`.

Needs Linux, and about 10 GB of free disk.
"""

import argparse
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

import synthetic

FIT = """
import sys, time, pltree
start = time.perf_counter()
pltree.fit(sys.argv[1], "y", memory_limit=sys.argv[2] or None, **{options})
print(time.perf_counter() - start, open("/proc/self/status").read().split("VmHWM:")[1].split()[0])
"""


def measure(folder, rows, limit, options, runs):
    """The median nanoseconds a row, and the highest peak in MB, over new processes."""
    command = [sys.executable, "-c", FIT.format(options=options), synthetic.write(folder / str(rows), rows), limit]
    seconds, peaks = zip(*(map(float, subprocess.check_output(command).split()) for _ in range(runs)), strict=True)
    per_row, peak = statistics.median(seconds) / rows * 1e9, max(peaks) * 1024 / 1e6
    print(f"{rows:,} rows, memory_limit={limit or None}: {per_row:.0f} ns a row, peak {peak:.0f} MB", flush=True)
    return per_row


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=50_000_000)
    parser.add_argument("--limit", default="500MB")
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--default", action="store_true", help="fit with no options, not to depth 8 with 255 bins")
    arguments = parser.parse_args()
    options = {} if arguments.default else {"algorithm": "cart", "max_bins": 255, "max_depth": 8}
    with tempfile.TemporaryDirectory() as folder:
        in_memory = measure(Path(folder), 5_000_000, "", options, arguments.runs)
        on_disk = measure(Path(folder), arguments.rows, arguments.limit, options, arguments.runs)
    print(f"time per row, on disk over in memory: {on_disk / in_memory:.2f}")


if __name__ == "__main__":
    main()
