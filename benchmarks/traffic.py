"""The bytes that a fit exchanges with its shards, level by level: `uv run benchmarks/traffic.py`.

A cluster sends the same questions, answers and steps as the store in memory, so their pickles are measured here.
"""

import argparse
from collections import Counter
from unittest.mock import patch

import cloudpickle
import synthetic

import pltree
from pltree.learn.encode.encoding import Encoding
from pltree.learn.route import Routes
from pltree.learn.store.rows import MemoryRows


def traffic(rows, **options):
    """For each stage, the bytes to the shards and from them."""
    sent, received, stages = Counter(), Counter(), ["before growing"]
    plain_ask = MemoryRows.ask

    def ask(store, question):
        sent[stages[-1]] += len(cloudpickle.dumps(question)) * len(store.shards)
        for answer in plain_ask(store, question):
            received[stages[-1]] += len(cloudpickle.dumps(answer))
            yield answer

    def apply(store, step):  # the new shards stay where they are
        sent[stages[-1]] += len(cloudpickle.dumps(step)) * len(store.shards)
        if isinstance(step, Encoding | Routes):
            stages.append(f"depth {len(stages) - 1}")
        return MemoryRows(list(plain_ask(store, step)))

    with patch.object(MemoryRows, "ask", ask), patch.object(MemoryRows, "map", apply):
        pltree.fit(rows, "y", algorithm="cart", max_depth=8, progress=False, **options)
    return {stage: (sent[stage], received[stage]) for stage in stages}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=2_000_000)
    rows = synthetic.table(parser.parse_args().rows)
    binned, exact = traffic(rows, max_bins=255), traffic(rows)
    print(f"{rows.height:,} rows, which take {rows.estimated_size() / 1e6:,.0f} MB. In MB, over all shards:\n")
    print("| stage | 255 bins: to the shards | from them | exact: to the shards | from them |\n" + "| --- " * 5 + "|")
    lines = {stage: (*binned[stage], *exact[stage]) for stage in exact}
    for stage, sizes in (lines | {"in all": map(sum, zip(*lines.values(), strict=True))}).items():
        print(f"| {stage} | {' | '.join(f'{size / 1e6:.2f}' for size in sizes)} |")


if __name__ == "__main__":
    main()
