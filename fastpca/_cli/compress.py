import click


@click.command(hidden=True)
def compress() -> None:
    raise click.ClickException("This command is not written yet.")


@click.command(hidden=True)
def decompress() -> None:
    raise click.ClickException("This command is not written yet.")
