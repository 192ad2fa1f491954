import re
import subprocess
import sys

import numpy as np
import pytest

from tests.oracle import decaying

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")

LIMIT = 48_000_000
MEASURED = """
import re, pyarrow.parquet, numpy as np
from fastpca import compress, decompress

def resident(field):
    return 1024 * int(re.search(field + r":\\s+(\\d+)", open("/proc/self/status").read())[1])

# Arrow loads much of itself, and pandas if it is there, on first use.
compress(np.eye(3), "warm.parquet", metric="cosine", backend="numpy")
open("/proc/self/clear_refs", "w").write("5")  # Forget the peak so far.
before = resident("VmRSS")
{work}
print("growth", resident("VmHWM") - before)
"""


def growth(work):
    done = subprocess.run([sys.executable, "-c", MEASURED.format(work=work)], capture_output=True)
    assert done.returncode == 0, done.stderr.decode()
    return int(re.search(rb"growth (\d+)", done.stdout)[1])


def test_input_archive_and_output_are_each_larger_than_the_limit():
    tile = decaying(10_000, 128, np.float32)
    np.save("x.npy", np.tile(tile, (25, 1)))
    options = f"memory_limit={LIMIT}"
    assert (
        growth(f"compress('x.npy', 'a.parquet', dtype='float32', backend='numpy', {options})")
        < LIMIT
    )
    assert growth(f"decompress('a.parquet', 'rows.npy', {options})") < LIMIT
    np.testing.assert_allclose(np.load("rows.npy", "r")[-len(tile) :], tile, atol=1e-5)


def test_measuring_recall_keeps_the_limit():
    np.save("x.npy", decaying(40_000, 256, np.float32))
    options = f"metric='cosine', backend='numpy', memory_limit={LIMIT}"
    assert growth(f"compress('x.npy', 'a.parquet', 32, {options})") < LIMIT


def test_a_codec_fits_writes_and_searches_within_the_limit():
    tile = decaying(5_000, 512, np.float32)
    np.save("x.npy", np.tile(tile, (8, 1)))
    options = f"backend='numpy', memory_limit={LIMIT}"
    work = f"compress('x.npy', 'a/', bytes_per_row=8, {options}); import fastpca; "
    work += f"fastpca.open_archive('a').search(np.ones((200, 512)), {options})"
    assert growth(work) < LIMIT
