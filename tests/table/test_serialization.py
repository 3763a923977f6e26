import json
import signal
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import jmvn

SAVED_DIRECTORY = Path(__file__).parent / "saved"
EXPECTED_SUMMARIES = json.loads((SAVED_DIRECTORY / "version-1.json").read_text())
EXPECTED_PREDICTIONS = json.loads((SAVED_DIRECTORY / "version-2.json").read_text())


def read_members(path):
    with zipfile.ZipFile(path) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def rewrite_header(source, target, change):
    with zipfile.ZipFile(source) as old, zipfile.ZipFile(target, "w") as new:
        for name in old.namelist():
            content = old.read(name)
            new.writestr(
                name, json.dumps(change(json.loads(content))) if name == "model.json" else content
            )
    return target


@pytest.mark.filterwarnings("ignore::jmvn.Notice")
@pytest.mark.parametrize("kind", EXPECTED_SUMMARIES)
def test_version_1_files_round_trip(kind, tmp_path):
    model = jmvn.load(path := SAVED_DIRECTORY / f"version-1-{kind}.jmvn")
    np.testing.assert_allclose(model.summary()[["mean", "sd"]], EXPECTED_SUMMARIES[kind], rtol=1e-7)
    model.save(tmp_path / "again")
    assert read_members(tmp_path / "again") == read_members(path)


@pytest.mark.parametrize("kind", EXPECTED_PREDICTIONS)
def test_version_2_files_round_trip(kind, tmp_path):
    model = jmvn.load(path := SAVED_DIRECTORY / f"version-2-{kind}.jmvn")
    actual = model.predict({"dose": 3, "temp": 165, "catalyst": "B"})[["median", "lower", "upper"]]
    np.testing.assert_allclose(actual, EXPECTED_PREDICTIONS[kind], rtol=1e-6)
    with pytest.warns(jmvn.Notice, match="raw rows"):
        model.save(tmp_path / "again")
    assert read_members(tmp_path / "again") == read_members(path)


@pytest.mark.parametrize(
    "change",
    [
        {"inputs": []},
        {"inputs": ["dose", "catalyst"]},
        {"categories": {"catalyst": ["A"]}},
        {"categories": {"dose": ["A", "B"]}},
        {"version": 1},
    ],
    ids=str,
)
def test_an_inconsistent_surface_header_is_rejected(change, tmp_path):
    source = SAVED_DIRECTORY / "version-2-follow-up.jmvn"
    with pytest.raises(jmvn.InputError, match="damaged"):
        jmvn.load(rewrite_header(source, tmp_path / "m", lambda header: header | change))


def test_a_version_1_closed_form_predicts_from_its_stored_summary():
    with np.load(SAVED_DIRECTORY / "version-1-plain.jmvn") as stored:
        fields = (stored[f"summaries.{name}"][0, 0] for name in ("count", "mean", "scatter"))
        expected = jmvn.predictive(jmvn.posterior(jmvn.Summary(*fields)))
    actual = jmvn.load(SAVED_DIRECTORY / "version-1-plain.jmvn").distribution
    np.testing.assert_allclose(actual.mean, expected.mean, rtol=1e-12)
    np.testing.assert_allclose(actual.cov, expected.cov, rtol=1e-12)


def test_a_closed_form_keeps_its_predictions_and_none_of_its_rows(model, runs, tmp_path):
    model.save(tmp_path / "m.jmvn")
    pd.testing.assert_frame_equal(
        jmvn.load(tmp_path / "m.jmvn").predict({"temp": 70}), model.predict({"temp": 70})
    )
    assert (
        runs["temp"].sort_values().to_numpy()[20].tobytes()
        not in (tmp_path / "m.jmvn").read_bytes()
    )


def test_saving_warns_when_it_stores_rows(tmp_path):
    with pytest.warns(jmvn.Notice, match="raw rows"):
        jmvn.load(SAVED_DIRECTORY / "version-1-gaps.jmvn").save(tmp_path / "m.jmvn")


def test_a_newer_file_requires_an_upgrade(tmp_path):
    newer = rewrite_header(
        SAVED_DIRECTORY / "version-1-plain.jmvn",
        tmp_path / "m",
        lambda header: header | {"version": 3},
    )
    with pytest.raises(jmvn.InputError, match=r"version 3.*Upgrade"):
        jmvn.load(newer)


@settings(max_examples=300)
@given(st.data())
def test_corrupt_bytes_are_rejected_or_harmless(tmp_path, data):
    source = SAVED_DIRECTORY / "version-1-beliefs.jmvn"
    content = bytearray(source.read_bytes())
    index = data.draw(st.integers(0, len(content) - 1))
    content[index] ^= data.draw(st.integers(1, 255))
    (tmp_path / "m").write_bytes(content[:index] if data.draw(st.booleans()) else content)
    try:
        loaded = jmvn.load(tmp_path / "m")
    except jmvn.InputError as error:
        assert "damaged" in str(error)
    else:
        pd.testing.assert_frame_equal(loaded.summary(), jmvn.load(source).summary())


@settings(max_examples=200)
@given(st.data())
def test_an_edited_header_is_rejected_or_usable(tmp_path, data):
    def edit_header(header):
        value = st.none() | st.integers(-1, 3) | st.text(max_size=2) | st.lists(st.text(max_size=2))
        return header | {data.draw(st.sampled_from(sorted(header))): data.draw(value)}

    try:
        loaded = jmvn.load(
            rewrite_header(SAVED_DIRECTORY / "version-1-beliefs.jmvn", tmp_path / "m", edit_header)
        )
    except jmvn.InputError:
        return
    assert np.isfinite(loaded.predict()["sd"]).all()


@pytest.mark.skipif(not hasattr(signal, "SIGKILL"), reason="needs SIGKILL")
def test_a_process_killed_while_saving_leaves_the_old_model(model, tmp_path):
    model.save(target := tmp_path / "m.jmvn")
    before = target.read_bytes()
    script = (
        "import os, sys, numpy, jmvn; model = jmvn.load(sys.argv[1]);"
        "numpy.lib.format.write_array = lambda *a, **k: os.kill(os.getpid(), 9);"
        "model.save(sys.argv[2])"
    )
    process = subprocess.run(
        [sys.executable, "-c", script, SAVED_DIRECTORY / "version-1-plain.jmvn", target]
    )
    assert process.returncode == -signal.SIGKILL
    assert target.read_bytes() == before
    model.save(target)
    assert list(tmp_path.iterdir()) == [target]
