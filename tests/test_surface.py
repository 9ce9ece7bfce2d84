"""A program written against a release keeps working: the interface may only grow."""

import json
import pkgutil

import pytest

from tests.fixtures import surface

RELEASED = json.loads(surface.RECORD.read_text(encoding="utf-8"))


def breaks(released, current):
    """The parameters that would make some call of the released signature fail or change."""
    positions = [[p for p in each if p[1].startswith("positional")] for each in (released, current)]
    moved = [old for at, old in enumerate(positions[0]) if positions[1][at : at + 1] != [old]]
    changed = [p for p in released if p not in current]
    needed = [p for p in current if p[2] == "required" and not p[1].startswith("var_")]
    return sorted({p[0] for p in moved + changed + [p for p in needed if p not in released]})


@pytest.mark.parametrize(
    ("current", "broken"),
    [
        (lambda a, b=1, c=2, *, new=None, k=0, **more: None, []),
        (lambda a, b=1: None, ["k"]),
        (lambda a, b=2, *, k=0: None, ["b"]),
        (lambda a, *, b=1, k=0: None, ["b"]),
        (lambda a, c=2, b=1, *, k=0: None, ["b"]),
        (lambda a, b=1, *, k=0, new: None, ["new"]),
    ],
)
def test_only_optional_additions_break_nothing(current, broken):
    released = surface.parameters(lambda a, b=1, *, k=0: None)
    assert breaks(released, surface.parameters(current)) == broken


@pytest.mark.parametrize("path", RELEASED["signatures"])
def test_a_name_keeps_its_signature_and_members(path):
    module, name = path.split(":")
    assert name in pkgutil.resolve_name(module).__all__
    value = pkgutil.resolve_name(path)
    if (released := RELEASED["signatures"][path]) is not None:
        assert breaks(released, surface.parameters(value)) == []
    for member, released in RELEASED["members"].get(path, {}).items():
        assert member in surface.members(value)
        if released is not None:
            assert breaks(released, surface.parameters(getattr(value, member))) == [], member


def test_returned_objects_keep_their_members():
    for name, value in surface.returned().items():
        assert [key for key in RELEASED["returned"][name] if not hasattr(value, key)] == [], name


@pytest.mark.parametrize("command", RELEASED["commands"])
def test_a_command_keeps_its_flags(command):
    released, current = RELEASED["commands"][command], surface.commands()[command]
    for flag, was in released.items():
        now = current[flag]
        assert was["required"] or not now["required"], flag
        assert now["repeats"] or not was["repeats"], flag
        assert (now["default"], now["values"]) == (was["default"], was["values"]), flag
    assert [flag for flag, now in current.items() if now["required"] and flag not in released] == []
