import click


@click.command(hidden=True)
def cluster() -> None:
    raise click.ClickException("This command is not written yet.")
