import click


@click.command(hidden=True)
def report() -> None:
    raise click.ClickException("This command is not written yet.")
