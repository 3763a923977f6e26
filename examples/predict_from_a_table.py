"""The main job: predictions with calibrated intervals, from a small real table.

The table is Linnerud's: three exercises and three body measurements of 20 men at a fitness club
(Tenenhaus 1998, as shipped with scikit-learn).
"""

from sklearn.datasets import load_linnerud

import jmvn

table = load_linnerud(as_frame=True).frame
model = jmvn.fit(table)

print("A man with a 36-inch waist who does 150 sit-ups, with 95% intervals:")
print(model.predict({"Waist": 36, "Situps": 150}).round(1).to_string(index=False))

print("\nEach man left out in turn, and each column predicted from the others:")
check = jmvn.cross_validate(table)
print(check)
assert 0.8 <= check.coverage <= 0.96
