"""Draw the effects plot of the README and estimators.md: python docs/draw_effects.py concrete.csv

The table is I-Cheng Yeh's concrete compressive strength, from the UCI Machine Learning Repository, with the
columns that are named below.
"""

import sys
from pathlib import Path

import pandas as pd

from fckan_kernels.estimators import FCKANRegressor

SHOWN = {
    "cement": "Cement (kg/m³)",
    "age": "Age (days)",
    "slag": "Slag (kg/m³)",
    "water": "Water (kg/m³)",
}

table = pd.read_csv(sys.argv[1]).rename(columns=SHOWN)
strength = table.pop("strength").rename("strength (MPa)")
model = FCKANRegressor(random_state=0).fit(table, strength)
model.plot(table, columns=SHOWN.values()).savefig(Path(__file__).parent / "images" / "effects.png")
