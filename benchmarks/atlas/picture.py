"""The picture of where fastpca wins and loses."""

from statistics import geometric_mean

from matplotlib.colors import LogNorm
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from .shapes import Shape

_MARKERS = {"float32": "o", "float64": "s", "float16": "D", "uint8": "^"}
_COLOURS = {"cmap": "RdBu", "norm": LogNorm(1 / 10, 10)}


def paint(results, path):
    """Save a map of the shapes, coloured by speed-up, beside the speed-ups in order."""
    results = sorted(results, key=lambda each: each["speedup"])
    speedups = [each["speedup"] for each in results]
    figure = Figure(figsize=(12, max(4.5, 0.19 * len(results) + 1)), layout="constrained")
    plane, bars = figure.subplots(1, 2, width_ratios=(3, 2))
    figure.suptitle(
        f"{len(results)} random shapes: {geometric_mean(speedups):.1f}x the fastest peer's speed "
        f"(geometric mean), and slower on {sum(each < 1 for each in speedups)}"
    )
    for each in results:
        spot, speedup = (each["rows"], each["width"]), each["speedup"]
        style = {"marker": _MARKERS[each["dtype"]], "edgecolors": "0.3", "linewidths": 0.6}
        dots = plane.scatter(*spot, s=110, c=[speedup], **style, **_COLOURS)
        plane.annotate(f"{speedup:.1f}", spot, (8, -3), textcoords="offset points", fontsize=8)
    plane.set(xscale="log", yscale="log", xlabel="Rows", ylabel="Columns")
    plane.set(xlim=(130, 1e7), ylim=(2.5, 8e4))
    keys = [Line2D([], [], marker=m, ls="", color="0.3", mfc="none") for m in _MARKERS.values()]
    plane.legend(keys, _MARKERS, frameon=False, loc="upper right")

    names = [str(Shape(*(each[field] for field in Shape._fields))) for each in results]
    places, lengths = range(len(results)), [each - 1 for each in speedups]
    bars.barh(places, lengths, left=1, color=dots.to_rgba(speedups), ec="0.3", lw=0.6)
    bars.axvline(1, color="black", linewidth=0.8)
    bars.set(xscale="log", xlabel="Speed, as a multiple of the fastest peer's")
    ticks = [0.1, 0.2, 0.5, 1, 2, 3, 5, 10, 20, 50]
    bars.set_xticks(ticks, [f"{tick:g}x" for tick in ticks])
    bars.set(xlim=(min(1, *speedups) / 1.2, max(1, *speedups) * 1.2), ylim=(-0.7, len(names) - 0.3))
    bars.set_yticks(places, names, fontsize=8)
    bars.minorticks_off()
    for axes in (plane, bars):
        axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, dpi=100)
