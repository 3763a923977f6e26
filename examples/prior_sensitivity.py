"""How much of this conclusion is my prior? Data: Linnerud's fitness club (Tenenhaus 1998)."""

from sklearn.datasets import load_linnerud

import jmvn
from jmvn import plots

table = load_linnerud(as_frame=True).frame[["Weight", "Waist", "Pulse"]]
model = jmvn.fit(table, prior={"Weight": (170, 10), "Pulse": (70, 3)})

print_estimate = model.sensitivity()
print(print_estimate)
plots.sensitivity(print_estimate).savefig("sensitivity.png")
assert len(print_estimate.conflicts) == 1  # these men's pulses are far below 70
