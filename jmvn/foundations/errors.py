"""The exceptions that jmvn raises."""


class InputError(ValueError):
    """An argument is invalid. The message names the argument, the cause and the remedy.

    Example:
        >>> import jmvn
        >>> try:
        ...     jmvn.Gaussian([0.0, 0.0], [[1.0]])
        ... except jmvn.InputError as error:
        ...     print(error)
        cov must have shape (..., 2, 2), but has (1, 1).
    """


class ConvergenceError(ValueError):
    """A sampler did not converge, or exceeded its limit on rejected proposals.

    Example:
        >>> import jmvn
        >>> issubclass(jmvn.ConvergenceError, ValueError)
        True
    """


class BatchIndexError(InputError, IndexError):
    """An index is invalid for a distribution's `batch_shape`."""
