"""From a table in everyday units to predictions, a picture and a formula."""

import numpy as np
import pandas as pd
from sklearn.model_selection import train_test_split

from fckan_kernels.estimators import FCKANRegressor

# Made-up braking tests. The price of the car has no effect.
random = np.random.default_rng(0)
cars = pd.DataFrame(
    {
        "speed_kmh": random.uniform(20, 130, 800),
        "grip": random.uniform(0.4, 1.0, 800),
        "price": random.uniform(9_000, 60_000, 800),
    }
)
metres = cars.speed_kmh**2 / (254 * cars.grip) + random.normal(0, 1, 800)
train, test, train_metres, test_metres = train_test_split(cars, metres, random_state=0)

model = FCKANRegressor(random_state=0).fit(train, train_metres)
print(f"R² on new rows: {model.score(test, test_metres):.4f}")

small = model.prune()
small.plot(output_names=["metres"]).savefig("braking.png")
print("metres =", small.formula(train, train_metres))
