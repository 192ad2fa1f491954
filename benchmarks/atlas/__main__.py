"""Time fits of random shapes beside the fastest peer whose variances are within 1e-2."""

import json
from pathlib import Path
from statistics import geometric_mean

import click

from .measure import measure
from .shapes import draw

_LINE = (
    "{number:>2} {rows:>9,} x {width:<6,} k={k:<3} {dtype:7} {spectrum:9} {plan:30} "
    "{seconds:8.4f} s {error:.0e} | {peer:15} {peer_seconds:8.4f} s {peer_error:.0e} | "
    "{speedup:5.2f}x"
)


def _numbers(text):
    return {int(number) for number in text.split(",")}


@click.command(help=__doc__)
@click.option("--seed", type=click.IntRange(0), required=True)
@click.option("--shapes", "count", type=click.IntRange(1), default=30, show_default=True)
@click.option("--only", type=_numbers, metavar="3,7", help="Run only these shapes, from 0.")
@click.option("--repeats", type=click.IntRange(1), help="[default: 7, or fewer for long fits]")
@click.option("-o", "output", type=Path, metavar="JSON", help="Save every timing.")
@click.option("--picture", type=Path, metavar="PNG", help="Draw where fastpca wins and loses.")
def main(seed, count, only, repeats, output, picture):
    if only and not only <= set(range(count)):
        raise click.BadParameter(f"The shapes are 0 to {count - 1}.", param_hint="--only")
    click.echo("Shape; backend/solver/products/passes, time, error | fastest peer | speed-up")
    shapes, results = draw(seed, count), []
    for number in sorted(only or range(count)):
        results.append({"number": number, **measure(shapes[number], repeats)})
        click.echo(_LINE.format(**results[-1]))
        summary = {
            "geometric_mean": geometric_mean(each["speedup"] for each in results),
            "slower": sum(each["speedup"] < 1 for each in results),
            "worst_error": max(each["error"] for each in results),
        }
        if output:  # Each time, so that a run that is cut short leaves its figures.
            output.write_text(json.dumps({"seed": seed, **summary, "shapes": results}, indent=1))
    click.echo(
        "Geometric mean {geometric_mean:.2f}x; slower on {slower} of {count}; "
        "worst error {worst_error:.0e}".format(**summary, count=len(results))
    )
    if picture:
        from .picture import paint

        paint(results, picture)


if __name__ == "__main__":
    main()
