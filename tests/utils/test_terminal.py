import time

from dmrun.utils.terminal import TerminalProgress, format_duration


def test_remaining_time_excludes_compilation(monkeypatch):
    progress = TerminalProgress()
    progress.start(result_count=1000, estimated_cost=1000)
    after_compilation = time.monotonic() + 60
    monkeypatch.setattr(time, "monotonic", lambda: after_compilation)
    progress.add_compute_time(0.1)
    progress.advance(10, 10)
    assert "%" not in progress._format_status()
    progress.add_compute_time(1.9)
    progress.advance(190, 190)
    assert f" {format_duration(8)} " in progress._format_status()
