"""Commands that read and replace one model file at the same time."""

import os
import queue
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import jmvn
from jmvn.cli import locking
from jmvn.cli.commands import models
from jmvn.cli.source import Source

TIMEOUT = 60
OUTPUT = models.ModelOutput(file=Path("m.jmvn"))
COMMANDS = {
    "update": lambda rows: models.update(Source(OUTPUT.file), rows=rows, output=OUTPUT),
    "merge": lambda rows: models.merge(Source(OUTPUT.file), others=[rows], output=OUTPUT),
}


@pytest.fixture(autouse=True)
def tables(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    paths = [Path(f"{index}.csv") for index in range(4)]
    for path, values in zip(paths, np.random.default_rng(0).normal(size=(4, 10, 3)), strict=True):
        pd.DataFrame(values, columns=list("abc")).to_csv(path, index=False)
    jmvn.fit(paths[0]).save(OUTPUT.file)
    return paths[1:]


@pytest.mark.skipif(os.name != "posix", reason="needs flock")
@pytest.mark.parametrize("name", COMMANDS)
def test_concurrent_commands_keep_all_rows(name, tables, monkeypatch):
    # Each command reports that it is about to save or is waiting for the lock, and none saves
    # until all have reported. Locks belong to open files, so threads contend as processes do.
    events, may_save, save = queue.Queue(), threading.Event(), jmvn.Model.save

    def save_when_allowed(model, path):
        events.put("saving")
        assert may_save.wait(TIMEOUT)
        save(model, path)

    monkeypatch.setattr(jmvn.Model, "save", save_when_allowed)
    monkeypatch.setattr(locking, "print_message", events.put)
    files_before = set(Path().iterdir())
    with ThreadPoolExecutor(3) as pool:
        futures = [pool.submit(COMMANDS[name], rows) for rows in tables]
        reports = [events.get(timeout=TIMEOUT) for _ in tables]
        may_save.set()
        for future in futures:
            future.result()
    assert reports.count("saving") == 1
    expected = np.mean([pd.read_csv(f"{index}.csv").mean() for index in range(4)], 0)
    np.testing.assert_allclose(jmvn.load(OUTPUT.file).summary()["mean"], expected)
    assert set(Path().iterdir()) == files_before


def test_fit_does_not_replace_its_prior(tables):
    with pytest.raises(jmvn.InputError, match="is an input"):
        models.fit(Source(tables[0], prior=["m.jmvn"]), output=OUTPUT)


def test_a_write_that_takes_no_lock_is_not_overwritten(tables, monkeypatch):
    update = jmvn.Model.update

    def update_during_another_write(model, rows, **options):
        jmvn.fit(pd.read_csv(tables[1])[:7]).save(OUTPUT.file)
        return update(model, rows, **options)

    monkeypatch.setattr(jmvn.Model, "update", update_during_another_write)
    with pytest.raises(jmvn.InputError, match="nothing was saved"):
        COMMANDS["update"](tables[0])
    assert jmvn.load(OUTPUT.file).count == 7
