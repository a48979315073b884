"""A minimal action for tests, which appends one character to a file."""

import os
from pathlib import Path

from autoops.base.action import Action, ActionResult, AttemptBudget, Rejection
from autoops.errors import HostError
from autoops.model import ActionEffect, Target


class MarkerAction(Action, frozen=True):
    name = "mark"
    effect = ActionEffect.DISRUPTIVE

    path: Path
    behavior: str = "succeed"

    def get_description(self):
        return f"mark {self.path.name}"

    def get_targets(self, ctx):
        return (Target.for_path(self.path),)

    def check_preconditions(self, ctx):
        if self.behavior == "defer":
            return Rejection.deferred("it is busy")
        if self.behavior == "break":
            raise KeyError("a bug")
        return Rejection.refused("it is protected") if self.behavior == "refuse" else None

    def get_budget(self, ctx):
        return AttemptBudget(max_attempts=3, window_s=600, backoff_s=10)

    def apply(self, ctx):
        with self.path.open("a") as file:
            file.write("x")
        if self.behavior == "die":
            os._exit(9)
        if self.behavior == "fail":
            raise HostError("it did not work")
        return ActionResult("marked")


def count_markers(path):
    return len(path.read_text()) if path.exists() else 0
