"""Tie computed values to versions.

A result id hashes its component's version, so a change of values under an unchanged version makes
stores reuse stale results. record_golden_values.py defines the cases and records the values.
"""

import pytest

from tests.golden import record_golden_values as golden

ENTRY = {"version": {"version": 1}, "values": {"error": 0.25, "found": True, "order": [2, 0]}}
CHANGED_VALUES = ENTRY | {"values": ENTRY["values"] | {"error": 0.251}}
CHANGED_VERSION = CHANGED_VALUES | {"version": {"version": 2}}


@pytest.mark.slow
@pytest.mark.parametrize("kind", golden.ENTRY_FUNCTIONS)
def test_values_match_golden_entries(kind):
    recorded = golden.read_entries()
    current = golden.compute_entries(kind)
    keys = {key for key in recorded if key.startswith(f"{kind}/")} | current.keys()
    messages = [
        golden.check_entry(key, recorded.get(key), current.get(key)) for key in sorted(keys)
    ]
    if any(messages):
        pytest.fail("\n".join(filter(None, messages)), pytrace=False)


@pytest.mark.parametrize(
    ("kind", "prefixes"),
    [
        ("classifier", ["classifier", "result_id/classifier"]),
        ("measure", ["measure", "result_id/measure"]),
        ("property", ["property", "result_id/measure"]),
        ("generator", ["generator", "sweep/generator"]),
        ("transform", ["sweep/transform"]),
    ],
)
def test_every_registered_component_has_golden_entries(kind, prefixes):
    keys = golden.read_entries().keys()
    recorded = keys | {key.rpartition("/")[0] for key in keys}
    names = golden.list_components()[kind]

    def find_missing_keys(component_names):
        return {f"{prefix}/{name}" for prefix in prefixes for name in component_names} - recorded

    missing = find_missing_keys(names)
    assert names
    assert len(find_missing_keys(["unrecorded"])) == len(prefixes)
    assert not missing, (
        f"No golden entry for {sorted(missing)}. Run `{golden.RECORD_COMMAND}`. A generator or a "
        f"transform first needs an experiment run_{kind}_NAME in golden_sweep.toml."
    )


@pytest.mark.parametrize(
    ("key", "expected", "actual", "hint"),
    [
        ("measure/a", ENTRY, CHANGED_VALUES, "Increase the version"),
        ("measure/a", ENTRY, CHANGED_VERSION, "Record the values again"),
        ("measure/a", ENTRY, ENTRY | {"version": {"version": 2}}, "Record the values again"),
        ("measure/a", None, ENTRY, "has no golden entry"),
        ("measure/a", ENTRY, None, "no longer computed"),
        ("result_id/measure/a", ENTRY, CHANGED_VALUES, "Restore the ids"),
    ],
)
def test_check_entry_reports_mismatch_with_hint(key, expected, actual, hint):
    assert hint in golden.check_entry(key, expected, actual)


@pytest.mark.parametrize(
    "changes", [{"error": None}, {"found": False}, {"order": [0, 2]}, {"order": [2]}, {"new": 1}]
)
def test_find_differences_detects_non_numeric_changes(changes):
    assert list(golden.find_differences(ENTRY["values"], ENTRY["values"] | changes))


def test_check_entry_is_loose_only_on_another_platform():
    recorded = ENTRY | {"platform": "a"}
    assert golden.check_entry("key", recorded, CHANGED_VALUES | {"platform": "a"})
    assert golden.check_entry("key", recorded, CHANGED_VALUES | {"platform": "b"}) is None
    distant = ENTRY | {"platform": "b", "values": ENTRY["values"] | {"error": 0.5}}
    assert golden.check_entry("key", recorded, distant)


def test_merge_entries_retains_recorded_entry_within_tolerance():
    perturbed = ENTRY | {"values": ENTRY["values"] | {"error": 0.250001}}
    assert golden.merge_entries({"a": ENTRY}, {"a": perturbed}) == {"a": ENTRY}


def test_merge_entries_requires_new_version_or_force_for_changed_values():
    recorded = {"a": ENTRY}
    with pytest.raises(ValueError, match="Increase the version"):
        golden.merge_entries(recorded, {"a": CHANGED_VALUES})
    assert golden.merge_entries(recorded, {"a": CHANGED_VALUES}, force=True)["a"] == CHANGED_VALUES
    assert golden.merge_entries(recorded, {"a": CHANGED_VERSION})["a"] == CHANGED_VERSION
