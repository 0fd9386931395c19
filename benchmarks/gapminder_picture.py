"""Draw the README's picture, docs/gapminder.png: python benchmarks/gapminder_picture.py"""

from pathlib import Path

from matplotlib.figure import Figure

from headstart.report import plot_errors
from headstart.workflows.demo import evaluate_gapminder

figure = Figure((6.4, 3.4), layout="constrained")
figure.suptitle(
    "Life expectancy in 142 countries, each row predicted before it is learned", size=11
)
ax = plot_errors(evaluate_gapminder(), ax=figure.subplots())
ax.set(xlabel="rows that the country had seen", ylabel="RMSE, in years")
figure.savefig(Path(__file__).parents[1] / "docs" / "gapminder.png", dpi=130)
