"""Write a result of `evaluate` as a page."""

import os

from headstart._results.backtest import Backtest
from headstart._results.evaluation import Evaluation
from headstart.report.forecast import forecast_section
from headstart.report.page import Section, write_page
from headstart.report.prediction import prediction_section


def write_report(evaluation: Evaluation | Backtest, path: str | os.PathLike[str]) -> None:
    """Write what `evaluate` found as one HTML file, which needs no network and runs no script."""
    write_page(path, [section_of(evaluation)])


def section_of(found: Evaluation | Backtest, source: str = "") -> Section:
    if isinstance(found, Backtest):
        return forecast_section(found, source)
    return prediction_section(found, source)
