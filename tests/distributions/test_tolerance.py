import numpy as np
import pytest

import jmvn


def test_within_partitions_draws_by_distance():
    result = jmvn.within([[0.0, 0, 7], [3, 4, 8], [1, 0, 9]], [0, 1], [0, 0], 1.0)
    np.testing.assert_allclose(result.distance, [0, 5, 1])
    assert result.accepted[:, 2].tolist() == [7, 9] and result.rejected[:, 2].tolist() == [8]
    assert result.rate == pytest.approx(2 / 3)
