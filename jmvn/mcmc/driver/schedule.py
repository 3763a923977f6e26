"""The static settings of a run, or of one stage of it."""

import dataclasses

from jax.sharding import Mesh


@dataclasses.dataclass(frozen=True)
class RunSchedule:
    """A run takes `windows` adaptation windows, then `burn_in` more steps, then its draws.

    Attributes:
        window_length: the number of steps in each window.
        total_windows: the number of windows in the whole warm-up; a stage may run only some.
    """

    chains: int
    windows: int
    window_length: int
    total_windows: int
    burn_in: int
    draws: int
    thin: int
    moments: bool
    mesh: Mesh | None

    @property
    def warmup(self) -> int:
        return self.windows * self.window_length + self.burn_in

    @property
    def steps(self) -> int:
        return self.warmup + self.draws * self.thin
