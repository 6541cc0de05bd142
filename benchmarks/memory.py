"""Peak memory and time per row, in memory and beyond `memory_limit`: `uv run benchmarks/memory.py [FIT ...]`.

Needs Linux, and about 12 GB of free disk.
"""

import argparse
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

import synthetic

EXACT = {"algorithm": "cart", "max_depth": 8}
FITS = {"binned": EXACT | {"max_bins": 255}, "exact": EXACT, "default": {}}
PROGRAM = """
import sys, time, pltree
start = time.perf_counter()
pltree.fit(sys.argv[1], "y", progress=False, **{options})
print(time.perf_counter() - start, open("/proc/self/status").read().split("VmHWM:")[1].split()[0])
"""


def measure(files, options, runs):
    """The median seconds, and the highest peak in MB, over new processes."""
    command = [sys.executable, "-c", PROGRAM.format(options=options), files]
    seconds, peaks = zip(*(map(float, subprocess.check_output(command).split()) for _ in range(runs)), strict=True)
    return statistics.median(seconds), max(peaks) * 1024 / 1e6


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("fits", nargs="*", default=["binned", "exact"], help=f"any of {', '.join(FITS)}")
    parser.add_argument("--rows", type=int, default=50_000_000, help="a tenth as many are fitted in memory")
    parser.add_argument("--limit", default="500MB")
    parser.add_argument("--runs", type=int, default=1)
    arguments = parser.parse_args()
    fits = {name: FITS[name] for name in arguments.fits}
    print("| fit | rows | `memory_limit` | peak resident memory | time per row |\n" + "| --- " * 5 + "|")
    for rows, limit in ((arguments.rows // 10, None), (arguments.rows, arguments.limit)):
        with tempfile.TemporaryDirectory() as folder:
            files = synthetic.write(Path(folder), rows)
            for name, options in fits.items():
                seconds, peak = measure(files, options | {"memory_limit": limit}, arguments.runs)
                cells = [name, f"{rows:,}", limit or "default", f"{peak:,.0f} MB", f"{seconds / rows * 1e6:.2f} µs"]
                print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
