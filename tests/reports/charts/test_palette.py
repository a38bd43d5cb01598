from dmrun.reports.charts.palette import Palette


def test_classifier_style_is_independent_of_other_series():
    palette = Palette(["custom"])
    expected_style = palette.get_series_styles(["svm"])["svm"]
    assert palette.get_series_styles(["custom", "svm", "nb"])["svm"] == expected_style


def test_every_classifier_has_distinct_color():
    palette = Palette(["custom"])
    styles = palette.get_series_styles(palette.classifier_names)
    assert len({style["color"] for style in styles.values()}) == 15
