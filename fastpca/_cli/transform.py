from typing import Any

import click

from fastpca._cli.messages import notice, open_inputs
from fastpca._cli.options import inputs_argument, running_options
from fastpca._cli.reading import reading_options

_FORMATS = "A .npy, .parquet, .zarr, .h5, .csv or .tsv file."


@click.command()
@click.argument("model")
@inputs_argument
@click.option("-o", "--output", metavar="SCORES", required=True, help=_FORMATS)
@running_options
@reading_options
def transform(**arguments: Any) -> None:
    """Project rows onto a model's components."""
    _apply(inverse=False, **arguments)


@click.command()
@click.argument("model")
@click.argument("inputs", metavar="SCORES...", nargs=-1, required=True)
@click.option("-o", "--output", metavar="ROWS", required=True, help=_FORMATS)
@running_options
@reading_options
def inverse(**arguments: Any) -> None:
    """Turn scores back into rows, in the original units."""
    _apply(inverse=True, **arguments)


def _apply(
    inverse: bool,
    model: str,
    inputs: tuple[str, ...],
    output: str,
    settings: dict[str, Any],
    reading: dict[str, Any],
) -> None:
    from dataclasses import replace
    from pathlib import Path

    from fastpca import _model_file
    from fastpca._sinks import check_output
    from fastpca._transform import Projection

    saved = _model_file.load(model)
    check_output(output, [Path(model)])
    options, source = replace(saved.options, **settings), open_inputs(inputs, reading)
    projection = Projection(saved.model, source, options, inverse=inverse)
    rows = projection.write(output)
    notice(f"Wrote {rows:,} rows and {len(projection.names):,} columns to {output}.")
