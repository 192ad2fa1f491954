import click


@click.command(hidden=True)
def bench() -> None:
    raise click.ClickException("This command is not written yet.")
