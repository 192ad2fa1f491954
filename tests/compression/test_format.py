"""Format 1 is for good. Never write the fixtures again: add new ones for a new format."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow.parquet as pq
import pytest

from fastpca import compress, decompress, open_archive
from fastpca._io.storage import archive_footer
from tests.compression.helpers import closeness, embeddings, python_of

FIXTURES = Path(__file__).parent / "fixtures"
# Both fixtures were made from these rows, with a gap in row 2; the second, times 1e6.
ROWS = (np.arange(48).reshape(12, 4) ** 2 % 23 - 7).astype(np.float32)
KEPT = [0, 1, *range(3, 12)]


def test_format_1_with_int8_cosine_and_labels():
    archive = open_archive(FIXTURES / "format-1-int8-cosine.parquet")
    assert (archive.dtype, archive.metric) == ("int8", "cosine")
    assert archive.ids().tolist() == KEPT
    assert archive.labels().to_pydict() == {"name": [f"item {i}" for i in KEPT]}
    assert archive.model.feature_names_in_.tolist() == ["a", "b", "c", "d"]
    np.testing.assert_allclose(decompress(archive), ROWS[KEPT], atol=0.15)
    cosines = archive.encode_queries(ROWS) @ archive.vectors().T
    np.testing.assert_allclose(cosines, 1 + closeness(ROWS, ROWS[KEPT], "cosine"), atol=0.01)


def test_format_1_with_float16_scaled_and_whitened():
    restored = decompress(FIXTURES / "format-1-float16-whitened.parquet")
    assert restored.dtype == np.float64
    np.testing.assert_allclose(restored, 1e6 * ROWS[KEPT], atol=1e4)


@pytest.mark.parametrize("fixture", sorted(FIXTURES.iterdir()), ids=lambda path: path.stem)
def test_the_documented_reader_agrees_on_the_fixtures(fixture):
    shutil.copy(fixture, "archive.parquet")
    exec(python_of("archive-format.md", "Version 1"), names := {})
    np.testing.assert_allclose(names["rows"], decompress(fixture), rtol=1e-6)


@pytest.mark.parametrize("dtype", ["int8", "float16", "float32"])
def test_the_documented_reader_agrees_on_a_model_in_pieces(dtype, monkeypatch):
    monkeypatch.setattr(archive_footer, "_PIECE_BYTES", 400)
    compress(embeddings(), "archive.parquet", 7, dtype=dtype, center=False)
    exec(python_of("archive-format.md", "Version 1"), names := {})
    assert len(names["pieces"]) > 5
    np.testing.assert_allclose(names["rows"], decompress("archive.parquet"), atol=1e-6)


def test_other_tools_read_it():
    compress(pd.DataFrame(ROWS).add_prefix("c").assign(name="x"), "a.parquet", 3, metric="cosine")
    codes = open_archive("a.parquet").codes()
    for table in (pl.read_parquet("a.parquet"), pd.read_parquet("a.parquet")):
        assert list(table.columns) == ["row", "codes", "exponent", "norm", "name"]
        assert b"".join(table["codes"]) == codes.tobytes()


def test_a_copy_by_pyarrow_is_still_an_archive():
    compress(embeddings(), "a.parquet", 3)
    pq.write_table(pq.read_table("a.parquet"), "b.parquet", row_group_size=77)
    np.testing.assert_allclose(decompress("b.parquet"), decompress("a.parquet"), atol=1e-6)
