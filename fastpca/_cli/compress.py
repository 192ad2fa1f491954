import json

import click

from fastpca._cli.messages import notice, open_inputs, report_fit
from fastpca._cli.options import Given, fitting_options, inputs_argument, json_option
from fastpca._cli.reading import reading_options


@click.command()
@inputs_argument
@click.option("-o", "--output", metavar="ARCHIVE", required=True, help="A .parquet file.")
@click.option(
    "--dtype",
    type=click.Choice(["int8", "float16", "float32"]),
    default="int8",
    show_default=True,
    help="The type of the codes.",
)
@click.option(
    "--metric",
    type=click.Choice(["l2", "cosine", "dot"]),
    help="Prepare for search by this metric, and measure recall@10.",
)
@click.option(
    "--recall",
    type=float,
    metavar="R",
    help="In place of -k: the fewest components that reach this recall@10, such as 0.9.",
)
@fitting_options
@reading_options
@json_option
def compress(
    inputs: tuple[str, ...],
    output: str,
    dtype: str,
    metric: str | None,
    recall: float | None,
    settings: Given,
    reading: Given,
    as_json: bool,
) -> None:
    """Shrink rows to short codes, in one file with their model."""
    from dataclasses import asdict

    from fastpca._compression.pipeline import Coding, compress_source
    from fastpca._core.options import Options

    options, source = Options(**settings), open_inputs(inputs, reading)
    outcome = compress_source(
        source, output, options, Coding(dtype, metric, recall), report=report_fit
    )
    if not as_json:
        click.echo(outcome)
        return
    facts = asdict(outcome) | {"advice": outcome.advice}
    click.echo(json.dumps({key: value for key, value in facts.items() if value is not None}))
    if outcome.advice:
        notice(outcome.advice)


@click.command()
@click.argument("archive")
@click.option(
    "-o",
    "--output",
    metavar="ROWS",
    required=True,
    help="A .npy, .parquet, .zarr, .h5, .csv or .tsv file.",
)
@click.option("--vectors", is_flag=True, help="Write the vectors for a search index instead.")
@click.option("--memory-limit", metavar="SIZE", help="Such as 2GB.")
@click.option(
    "--progress/--no-progress", default=None, help="[default: on long work at a terminal]"
)
def decompress(
    archive: str, output: str, vectors: bool, memory_limit: str | None, progress: bool | None
) -> None:
    """Restore the rows of an archive."""
    from fastpca._compression.reader import ArchiveReader
    from fastpca._core.options import Options

    options = Options(memory_limit=memory_limit, progress="auto" if progress is None else progress)
    reader = ArchiveReader(archive)
    width = reader.write(output, options, vectors)
    notice(f"Wrote {reader.rows:,} rows and {width:,} columns to {output}.")
    if dropped := reader.header["input_rows"] - reader.rows:
        notice(
            f"The archive left out {dropped:,} of the input's rows for gaps. Its column `row`, "
            "which .parquet and .csv outputs keep, numbers the others."
        )
