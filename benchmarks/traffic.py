"""The bytes that one shard exchanges with the client at each level: `uv run benchmarks/traffic.py`.

A cluster sends the same questions, answers and steps as the local store does, so their pickles are measured here.
"""

import pickle
from collections import Counter
from unittest.mock import patch

import synthetic
from pltree.learn.grow.routes import Routes
from pltree.learn.rows.local import LocalStore

import pltree

SHARD_ROWS = 2_000_000


def main():
    sent, received, stages = Counter(), Counter(), ["sample and encoding"]
    ask, update = LocalStore.ask, LocalStore.update

    def counting_ask(store, question):
        sent[stages[-1]] += len(pickle.dumps(question))
        for answer in ask(store, question):
            received[stages[-1]] += len(pickle.dumps(answer))
            yield answer

    def counting_update(store, step):
        if isinstance(step, Routes):
            stages.append(f"depth {len(stages) - 1}")
        sent[stages[-1]] += len(pickle.dumps(step))
        update(store, step)
        if len(stages) == 1:
            stages.append("depth 0")

    with patch.object(LocalStore, "ask", counting_ask), patch.object(LocalStore, "update", counting_update):
        pltree.fit(synthetic.table(SHARD_ROWS), "y", algorithm="cart", max_bins=255, max_depth=8)
    for stage in stages:
        print(f"{stage:24} to the shard {sent[stage] / 1e3:7,.0f} kB, from it {received[stage] / 1e3:7,.0f} kB")


if __name__ == "__main__":
    main()
