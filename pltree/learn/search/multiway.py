"""Splits with a branch for each bin. There is nothing to scan: a pair has one candidate."""

import polars as pl

from pltree.learn.criteria import NODE_MASS, ManyClasses, entropy_term
from pltree.learn.queries import run
from pltree.learn.search import constraints
from pltree.learn.search.batch import Batch
from pltree.learn.search.choose import Candidate
from pltree.tree.model import MAX_NODES


def multiway_candidates(bins: pl.DataFrame, batch: Batch) -> list[Candidate]:
    plan, criterion, rules = batch.plan, batch.plan.criterion, batch.plan.rules
    weight = pl.col(rules.weight).cast(pl.Float64)
    if isinstance(criterion, ManyClasses):
        total = criterion.bin_terms(NODE_MASS) * NODE_MASS.pow(criterion.degree)
    else:
        total = pl.col("sum").cast(pl.Float64)
    is_large = pl.col("rows") >= (2 if rules.c45_rows else plan.settings.min_leaf_rows)
    is_allowed = (is_large.sum() >= 2) & (is_large.all() | rules.c45_rows)
    is_allowed &= pl.len() <= (plan.settings.max_leaves or MAX_NODES)
    if rules.monotone:
        is_allowed &= (total / weight).is_between("node_low", "node_high").all()

    context = [
        "node_mass",
        "node_mean",
        *["node_low", "node_high"] * rules.monotone,
        *["node_least_gain"] * rules.limits_gain,
    ]
    values = batch.with_context(bins.filter(batch.of_features("multiway", bins)), context).lazy()
    values = values.with_columns(
        gain=criterion.branch_gain(weight, total), information=entropy_term(weight / NODE_MASS)
    )
    firsts = pl.col("node", *["node_least_gain"] * rules.limits_gain, *["charge"] * rules.charged).first()
    by_pair = values.set_sorted("pair").group_by("pair", maintain_order=True)
    pairs = by_pair.agg(firsts, pl.col("gain", "information").sum(), allowed=is_allowed).filter("allowed")
    gain, information = pl.col("gain"), pl.col("information")
    if rules.limits_gain:
        pairs = pairs.filter(gain >= pl.col("node_least_gain") * (information if rules.is_ratio else 1))
    found = run(
        pairs.select("pair", "node", "gain", constraints.merit(gain, rules, information).alias("merit"), "information")
    )
    is_ratio = plan.settings.criterion == "gain_ratio"
    return [
        Candidate(pair, 0, 0, False, -1, node, gain, merit, 0.0, information=bits if is_ratio else 1.0)
        for pair, node, gain, merit, bits in found.rows()
    ]
