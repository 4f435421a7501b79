"""Upgrades the content of a saved posterior or equation to the current format version."""

from typing import Any, NamedTuple

from probgram.export.saving import JsonObject


class AddedKeys(NamedTuple):
    """The keys that one format version added to each object, with the values that earlier files imply."""

    content: JsonObject
    evidence: JsonObject
    scales: JsonObject
    equation: JsonObject


ADDED_KEYS_BY_VERSION = {
    2: AddedKeys(
        content={"is_approximate": False, "has_catch_all": True},
        evidence={"counted": None},
        scales={"spread": None},
        equation={"release_probability": 0.0, "prescribed": (), "bounds": None, "optima": ()},
    ),
    3: AddedKeys(
        content={},
        evidence={
            "trials": None,
            "exposure": None,
            "sample_weight": None,
            "x_sigma": None,
            "group_columns": None,
            "constraints": None,
            "dropped": None,
            "encoding": None,
        },
        scales={},
        equation={"violated_constraint": None, "constraint_loss": 0.0, "population": None},
    ),
}


def migrate_content(content: JsonObject, version: int) -> None:
    """Add to `content`, which has format `version`, the keys of all later versions."""
    equations = content["equations"] if "equations" in content else [content["equation"]]
    for later_version, added in ADDED_KEYS_BY_VERSION.items():
        if later_version > version:
            _add_missing_keys(content, added.content)
            _add_missing_keys(content["evidence"], added.evidence)
            _add_missing_keys(content["evidence"]["scales"], added.scales)
            for equation in equations:
                _add_missing_keys(equation, added.equation)


def _add_missing_keys(stored: JsonObject, defaults: dict[str, Any]) -> None:
    stored.update(defaults | stored)
