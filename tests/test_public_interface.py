from pathlib import Path

import jmvn


def test_only_the_table_package_reads_fitted_state():
    package = Path(jmvn.__file__).parent
    readers = {
        path.relative_to(package).parts[0]
        for path in package.rglob("*.py")
        if ".fitted_state" in path.read_text(encoding="utf-8")
    }
    assert readers == {"table"}
