from pathlib import Path

import polars as pl
import pytest
from hypothesis import HealthCheck, settings

DATA = Path(__file__).parent.parent / "data"

# The same examples on every run, and no verdict that depends on how busy the machine is.
settings.register_profile("pltree", derandomize=True, deadline=None, suppress_health_check=[HealthCheck.too_slow])
settings.load_profile("pltree")


@pytest.fixture(scope="session")
def penguins():
    return pl.read_parquet(DATA / "penguins.parquet")


@pytest.fixture(scope="session")
def flights():
    return pl.read_parquet(DATA / "flights.parquet")
