"""The base of everything that users type or that is stored as JSON."""

from collections.abc import Mapping
from typing import Any

from pydantic import BaseModel, ConfigDict, ValidationError


class Record(BaseModel):
    """Frozen, and refuses unknown keys."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)


def explain(error: ValidationError) -> str:
    """Pydantic's findings as `key.path: reason`, one after another."""
    return "; ".join(_explain_one(problem) for problem in error.errors())


def _explain_one(problem: Mapping[str, Any]) -> str:
    reasons = {"extra_forbidden": "unknown key", "missing": "is missing"}
    reason = reasons.get(problem["type"], problem["msg"].removeprefix("Value error, "))
    place = ".".join(map(str, problem["loc"]))
    return f"{place}: {reason}" if place else reason
