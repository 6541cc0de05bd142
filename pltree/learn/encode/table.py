"""Usable rows that are not encoded, and what is known of them."""

from dataclasses import dataclass

from pltree.learn.encode.census import Census
from pltree.learn.encode.survey import Survey
from pltree.learn.roles import Roles, feature_column
from pltree.learn.store.rows import Rows


@dataclass(frozen=True)
class Table:
    rows: Rows
    roles: Roles
    census: Census
    survey: Survey

    def column(self, feature: str) -> str:
        return feature_column([own.name for own in self.roles.features].index(feature))
