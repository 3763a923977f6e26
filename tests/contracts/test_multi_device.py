"""Results on two devices equal those on one, and rows stay on their devices."""

import subprocess
import sys
from pathlib import Path


def test_shard_map_and_explicit_sharding_match_one_device():
    command = [sys.executable, "-m", "tests.contracts.multi_device_checks"]
    result = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
