"""One object for each family of learners, with all that differs between the families.

An algorithm's `family` names a module here, whose `FAMILY` is the class of that object.
"""

from importlib import import_module

from delayed_ops.families.base import Columns, Family, Model
from delayed_ops.learners import Learner

__all__ = ["Columns", "Family", "Model", "family_of"]


def family_of(algorithm: Learner) -> Family:
    return import_module(f"{__name__}.{algorithm.family}").FAMILY(algorithm)
