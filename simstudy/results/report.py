"""A run's report: one self-contained HTML page."""

from html import escape
from pathlib import Path

from simstudy.engine import atomic
from simstudy.results.console import render
from simstudy.results.run import Run


def write_report(run: Run) -> Path:
    """Write `report.html` in the run's folder."""
    path = run.path / "report.html"
    atomic.replace(path, f'<!doctype html><meta charset="utf-8"><pre>{escape(render(run))}</pre>'.encode())
    return path
