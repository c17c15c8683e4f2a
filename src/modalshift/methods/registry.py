"""Methods by name, and their settings from presets and `key=value` changes."""

from collections.abc import Mapping
from typing import Any

from pydantic import ValidationError

from modalshift.core.errors import UsageError, suggestion
from modalshift.core.records import explain
from modalshift.methods.base import Method, Settings
from modalshift.methods.cycles import CYCLEGAN, SYNSEG, CycleMethod
from modalshift.methods.disentangler.method import DisentanglerMethod
from modalshift.methods.self_training import SelfTraining
from modalshift.methods.varda.method import VarDA

# Each name is a class and the settings in which it differs from that class's defaults.
METHODS: dict[str, tuple[type[Method], Mapping[str, Any]]] = {
    "source-only": (SelfTraining, {"randomise": False, "pseudo_labels": False}),
    "augment": (SelfTraining, {"pseudo_labels": False}),
    "self-training": (SelfTraining, {}),
    "disentangler": (DisentanglerMethod, {}),
    "cyclegan": (CycleMethod, CYCLEGAN),
    "synseg": (CycleMethod, SYNSEG),
    "varda": (VarDA, {}),
}


def settings_for(name: str, preset: str | None, changes: Mapping[str, Any]) -> Settings:
    """A method's defaults, then its preset, then `changes`, whose keys may be dotted paths."""
    if name not in METHODS:
        raise UsageError(f"there is no method '{name}'. {suggestion(name, METHODS)}")
    method, own = METHODS[name]
    if preset is not None and preset not in method.presets:
        raise UsageError(f"{name} has no preset '{preset}'. {suggestion(preset, method.presets)}")
    values = method.settings_class().model_dump()
    for layer in (own, method.presets[preset] if preset else {}, changes):
        for path, value in layer.items():
            *groups, key = path.split(".")
            group = values
            for part in (*groups, key):
                if not isinstance(group, dict) or part not in group:
                    hint = suggestion(part, group) if isinstance(group, dict) else ""
                    raise UsageError(f"{name} has no setting '{path}'. {hint}")
                parent, group = group, group[part]
            parent[key] = value
    try:
        return method.settings_class.model_validate(values)
    except ValidationError as error:
        raise UsageError(f"bad setting for {name}: {explain(error)}") from None
