"""What a case is, and how it says which guests it applies to.

A case is a function named `test_...` that takes a `Net`. It is in a program's plan if the guest and
the stack meet its needs. Needs are compared with how the guest was started, never with what a probe
finds, so a guest that lacks something which it should have fails the case.
"""

import os
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass

from lib.sockets import STACKS, Net

PREFIX = "test_"
# What each keyword of `needs` accepts. A guest has one value of each, but any number of features.
CHOICES = {
    "kernel": (
        *("stock", "stock-7.2", "stock-6.12", "stock-arm64", "stock-arm64-16k"),
        *("fast", "debug"),
    ),
    "module": ("rs", "released", "c", "none"),
    "transport": ("d", "dibs", "r"),
    "stack": tuple(STACKS),
    "feature": (
        *("adapter", "bounce", "c_peer", "fake_ism", "icount", "own_option", "peer", "selinux"),
        "systemd",
    ),
}


@dataclass(frozen=True)
class Other:
    values: tuple[str, ...]


def other_than(*values: str) -> Other:
    """A value for `needs` that holds unless the guest has one of `values`."""
    return Other(values)


# Only the kernels that the lab builds have DIBS, the test modules, and both SMC modules.
BUILT = ("fast", "debug")
STOCK = other_than(*BUILT)


def present(kind: str, stack: str) -> set[str]:
    """The values of one kind that this guest has."""
    if kind == "stack":
        return {stack}
    if kind == "feature":
        fake_ism = ["fake_ism"] if os.environ.get("FAKE_ISM") == "1" else []
        return {*os.environ["SMC_FEATURES"].split(), *fake_ism}
    return {os.environ[f"SMC_{kind.upper()}"]}


@dataclass(frozen=True)
class Need:
    kind: str
    values: tuple[str, ...]
    is_negated: bool

    def is_met(self, stack: str) -> bool:
        has_one = not present(self.kind, stack).isdisjoint(self.values)
        return has_one != self.is_negated

    def __str__(self) -> str:
        return f"{self.kind} {'other than ' if self.is_negated else ''}{' or '.join(self.values)}"


@dataclass(frozen=True)
class Needs:
    """Decorates a case, or is given to `main` for all of a program's cases."""

    each: tuple[Need, ...] = ()

    def __add__(self, other: "Needs") -> "Needs":
        return Needs(self.each + other.each)

    def __call__(self, function):
        function.needs = self + getattr(function, "needs", Needs())
        return function

    def unmet(self, stack: str) -> list[Need]:
        return [need for need in self.each if not need.is_met(stack)]


def needs(**wanted: str | tuple[str, ...] | Other) -> Needs:
    """Each keyword of CHOICES takes a value, a tuple of alternatives, or `other_than(...)`."""
    each = []
    for kind, value in wanted.items():
        values = value.values if isinstance(value, Other) else value
        values = (values,) if isinstance(values, str) else values
        assert set(values) <= set(CHOICES[kind]), f"no such {kind}: {values}"
        each.append(Need(kind, values, isinstance(value, Other)))
    return Needs(tuple(each))


def variants(arguments: Mapping[str, tuple]):
    """Makes a case of the function for each key, which ends that case's name.

    The function gets the key's tuple as further arguments, after the `Net`.
    """

    def decorate(function):
        function.variants = arguments
        return function

    return decorate


@dataclass(frozen=True)
class Case:
    name: str
    function: Callable[..., object]
    arguments: tuple
    needs: Needs

    def __call__(self, net: Net) -> object:
        return self.function(net, *self.arguments)


def collect(namespaces: Iterable[Mapping[str, object]]) -> list[Case]:
    """The cases in some modules' `globals()`, in the order of their definitions."""
    cases = {}
    for namespace in namespaces:
        for key, function in namespace.items():
            if not key.startswith(PREFIX) or not callable(function):
                continue
            own_needs = getattr(function, "needs", Needs())
            for variant, arguments in getattr(function, "variants", {"": ()}).items():
                name = key.removeprefix(PREFIX) + (f"_{variant}" if variant else "")
                assert name not in cases, f"two cases are named {name}"
                cases[name] = Case(name, function, arguments, own_needs)
    return list(cases.values())
