"""The two kinds of state behind a `Model`."""

from jmvn.table.fitted_state import FittedState
from jmvn.table.surface.state import SurfaceState

type ModelState = FittedState | SurfaceState
