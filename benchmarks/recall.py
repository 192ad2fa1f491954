"""Recall@10 for each byte: the codec, int8 scores, and faiss's settings of about the same size.

`python -m benchmarks.recall NAME.npy... [--chart FILE.png] [--seconds LIMIT]` prints a table.
Rows are scaled to length 1, and 1,000 of them are held out as queries. Nothing is reranked.
"""

import argparse
import multiprocessing
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

import fastpca
from benchmarks.codec import unit

QUERIES = 1000
STYLES = {"fastpca --bytes": "o-", "faiss, best setting": "s--", "fastpca -k, int8": "^:"}


def split(path):
    rows = np.random.default_rng(0).permutation(unit(np.load(path)))
    return rows[QUERIES:], rows[:QUERIES]


def nearest(queries, rows):
    return np.vstack([np.argpartition(-q @ rows.T, 10)[:, :10] for q in np.split(queries, 10)])


def recall(found, true):
    return (found[:, :, None] == true[:, None]).any(axis=2).mean()


def faiss_settings(width, size):
    """Codes of `size` bytes, to which faiss adds up to 9 of its own."""
    least = max(1, 8 * size // width)
    for bits in (least, least + 1):
        count = 8 * size // bits
        yield f"{'RR' if count >= width else f'PCAR{count}'},IVF256,EDEN{bits}"
    if size <= 96 and width % size == 0:
        yield f"RR,IVF256,PQ{size}np"
    if size <= 48 and width % size == 0:
        yield f"OPQ{size},IVF256,PQ{size}np"


def by_faiss(path, setting, true):
    """Rank its restored rows by product and by cosine, and give it the better of the two."""
    import faiss

    rows, queries = split(path)
    index = faiss.index_factory(rows.shape[1], setting)
    index.train(rows)
    restored = index.sa_decode(index.sa_encode(rows))
    best = max(recall(nearest(queries, each), true) for each in (restored, unit(restored)))
    return best, index.sa_code_size(), setting


def within(seconds, *job):
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        try:
            return pool.apply_async(by_faiss, job).get(seconds)
        except multiprocessing.TimeoutError:
            print(f"{job[1]} took over {seconds:g} s, and is left out.", flush=True)
            return None


def measure(path, seconds):
    """Return each method's (bytes, recall) at 1/2, 1, 2 and 4 bits a column."""
    rows, queries = split(path)
    true, width, curves = nearest(queries, rows), rows.shape[1], {name: [] for name in STYLES}
    for size in (width // 16, width // 8, width // 4, width // 2):
        codec = fastpca.Codec(size, metric="cosine").fit(rows)
        ours = recall(codec.search(codec.encode(rows), queries)[1], true)
        with TemporaryDirectory() as folder:
            fastpca.compress(rows, archive := Path(folder, "a.parquet"), size)
            plain = recall(nearest(queries, unit(fastpca.decompress(archive))), true)
        tried = [within(seconds, path, setting, true) for setting in faiss_settings(width, size)]
        theirs, their_size, setting = max(filter(None, tried), default=(np.nan, size, "none"))
        points = (size, ours), (their_size, theirs), (size, plain)
        for curve, point in zip(curves.values(), points, strict=True):
            curve.append(point)
        cells = f"{ours:.3f} | {plain:.3f} | {theirs:.3f} ({their_size}) | `{setting}`"
        print(f"| {Path(path).stem} | {size} | {cells} |", flush=True)
    return curves


def draw(results, path):
    from matplotlib.figure import Figure

    figure = Figure(figsize=(4.2 * len(results), 3.4), layout="constrained")
    panels = figure.subplots(1, len(results), sharey=True, squeeze=False)[0]
    for axes, (title, curves) in zip(panels, results.items(), strict=True):
        for name, points in curves.items():
            axes.plot(*zip(*points, strict=True), STYLES[name], label=name)
        sizes = [size for size, _ in curves["fastpca --bytes"]]
        axes.set(xscale="log", title=title, xlabel="bytes a row", ylim=(0.2, 1))
        axes.set_xticks(sizes, map(str, sizes))
        axes.minorticks_off()
        axes.grid(alpha=0.3)
    panels[0].set_ylabel("recall@10")
    panels[0].legend(loc="lower right")
    figure.savefig(path, dpi=110)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="+")
    parser.add_argument("--chart")
    parser.add_argument("--seconds", type=float, default=600, help="for each of faiss's settings")
    given = parser.parse_args()
    print("| Set | Bytes | `--bytes` | `-k`, int8 | faiss (its bytes) | Its best setting |")
    results = {Path(path).stem: measure(path, given.seconds) for path in given.files}
    if given.chart:
        draw(results, given.chart)


if __name__ == "__main__":
    main()
