"""From observations to a `FittedState`: `fit`, `update` and `merge`."""
