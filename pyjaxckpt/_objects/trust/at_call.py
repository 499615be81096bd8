"""What the policy answers while objects are built, and later, when a stored lambda is called."""

from collections.abc import Hashable
from typing import Any

from ..libraries import is_own, library_of
from ..reflect import lookup
from .computing import Judge
from .policy import Policy


class LoadTrust:
    """The `ClassTrust` of one load."""

    def __init__(self, policy: Policy) -> None:
        self._policy = policy
        self._answers: dict[tuple[type, str], bool] = {}

    def may_run_code_of(self, cls: type) -> bool:
        return self._policy.may_run_code_of(cls)

    def may_hold(self, function: Any) -> bool:
        is_given = self._policy.was_given(lookup.plain_name(function), function)
        return is_given or Judge(self._policy).of_named(function) == ""

    def scope(self) -> Hashable:
        return self._policy.scope()

    def may_use(self, cls: type, name: str) -> bool:
        if (cls, name) not in self._answers:
            self._answers[cls, name] = self._decide(cls, name)
        return self._answers[cls, name]

    def _decide(self, cls: type, name: str) -> bool:
        policy = self._policy
        home = lookup.home_of(cls)
        if policy.was_given_class(cls):
            return True
        is_admitted = policy.admits_class(cls)
        owner = next((base for base in cls.__mro__ if name in vars(base)), None)
        if owner is None:  # so `__getattr__` answers, which is a special method like any other
            return is_admitted or (is_own(home) and not Judge(policy).of_member(cls, "__getattr__"))
        if library_of(lookup.home_of(owner)):
            return is_admitted
        return (is_admitted or is_own(home)) and not Judge(policy).of_member(cls, name)
