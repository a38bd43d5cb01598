import pytest

from dmrun.runner.jobs.work_units import MeasureUnit, PropertyUnit, build_measure_unit
from dmrun.runner.plugins.plugin import Plugin


@pytest.mark.parametrize(
    ("name", "plugin", "expected_type"),
    [
        ("correlation", None, MeasureUnit),
        ("correlation_gain", None, PropertyUnit),
        ("correlation_gain", Plugin(in_memory_object=len), MeasureUnit),
    ],
)
def test_build_measure_unit_selects_unit_type(name, plugin, expected_type):
    assert type(build_measure_unit(name, plugin=plugin)) is expected_type
