"""Draw the demo's picture, docs/gapminder.png: python benchmarks/gapminder_picture.py"""

from pathlib import Path

from matplotlib.figure import Figure

from headstart.report import plot_errors, plot_horizon_errors
from headstart.workflows.demo import backtest_gapminder, evaluate_gapminder

figure = Figure((8.4, 3.3), layout="constrained")
left, right = figure.subplots(1, 2)
plot_errors(evaluate_gapminder(), ax=left)
left.set(xlabel="rows that the country had shown", ylabel="RMSE of life expectancy, in years")
left.set_title("Filling in a new country", pad=22, loc="left")
plot_horizon_errors(backtest_gapminder(), ax=right)
right.set(xlabel="steps of five years ahead", ylabel="")
right.set_title("Forecasting", pad=22, loc="left")
figure.savefig(Path(__file__).parents[1] / "docs" / "gapminder.png", dpi=130)
