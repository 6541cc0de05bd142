"""How long `import pltree` takes on top of Polars' own import: `uv run benchmarks/import_time.py`."""

import statistics
import subprocess
import sys

RUNS = 15
LIMIT_MS = 100
PROBE = """
import time
start = time.perf_counter()
import polars
middle = time.perf_counter()
import pltree
print(1000 * (middle - start), 1000 * (time.perf_counter() - middle))
"""


def main() -> None:
    runs = [subprocess.check_output([sys.executable, "-c", PROBE]).split() for _ in range(RUNS)]
    polars, added = (statistics.median(map(float, times)) for times in zip(*runs, strict=True))
    print(f"import polars: {polars:.0f} ms; import pltree adds {added:.0f} ms (medians of {RUNS} new processes)")
    if added >= LIMIT_MS:
        sys.exit(f"That is over the limit of {LIMIT_MS} ms.")


if __name__ == "__main__":
    main()
