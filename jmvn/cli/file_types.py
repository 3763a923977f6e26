"""Recognizing a suffix that denotes a format other than a saved model's."""

import mimetypes
from pathlib import Path

# Formats of data and reports that Python's table of media types may lack.
_EXTRA_SUFFIXES = {
    *(".dat", ".tab", ".jsonl", ".ndjson", ".toml", ".yaml", ".yml", ".ini", ".log", ".sql"),
    *(".xlsm", ".xlsb", ".numbers", ".parquet", ".pq", ".feather", ".arrow", ".orc", ".avro"),
    *(".npy", ".npz", ".pkl", ".pickle", ".joblib", ".pt", ".onnx", ".safetensors", ".hdf5"),
    *(".r", ".rds", ".rda", ".rdata", ".mat", ".sav", ".dta", ".sas7bdat", ".jmp"),
    *(".db", ".sqlite", ".sqlite3", ".duckdb", ".ipynb", ".rmd", ".qmd", ".tgz", ".zst"),
}
# A model is a binary ZIP archive, and a single letter usually labels a variant, as in `runs.a`.
_ALLOWED_SUFFIXES = {".zip", ".bin", ".a", ".c", ".h", ".o", ".t"}


def has_foreign_suffix(path: Path) -> bool:
    """Whether `path` ends in the suffix of a known format that a model file does not have.

    >>> has_foreign_suffix(Path("report.html")), has_foreign_suffix(Path("runs.v2"))
    (True, False)
    """
    table = mimetypes.MimeTypes()  # built-in types only, so the result is the same on any machine
    known = _EXTRA_SUFFIXES.union(*table.types_map, table.encodings_map)
    return path.suffix.lower() in known - _ALLOWED_SUFFIXES
