"""From a table in everyday units to predictions, a picture, a formula and a file."""

import numpy as np
import pandas as pd
from sklearn.model_selection import train_test_split

import fckan_kernels as fk
from fckan_kernels.estimators import FCKANRegressor

# Made-up braking tests. The price of the car has no effect, and is not always known.
random = np.random.default_rng(0)
cars = pd.DataFrame(
    {
        "speed_kmh": random.uniform(20, 130, 800),
        "grip": random.uniform(0.4, 1.0, 800),
        "price": random.choice(["low", "high", None], 800),
    }
)
metres = (cars.speed_kmh**2 / (254 * cars.grip) + random.normal(0, 1, 800)).rename("metres")
train, test, train_metres, test_metres = train_test_split(cars, metres, random_state=0)

model = FCKANRegressor(random_state=0).fit(train, train_metres)
print(f"R² on new rows: {model.score(test, test_metres):.4f}")
print("The column that matters most:", cars.columns[model.feature_importances_.argmax()])

model.plot().savefig("braking.png")
print("metres =", model.formula(train, train_metres))
small = model.prune()
fk.save(small, "braking.safetensors")
