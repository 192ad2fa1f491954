"""The options that commands share."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import wraps
from typing import Any, TypeAlias

import click

from fastpca._core.choices import CHOICES, RULES
from fastpca._system.extras import require

Command: TypeAlias = Callable[..., None]
Given: TypeAlias = dict[str, Any]
"""The options that the user gave, by their names in Python."""


def _components(
    context: click.Context, option: click.Parameter, text: str | None
) -> float | str | None:
    if text is None or text in RULES:
        return text
    try:
        number = int(text) if text.isdigit() else float(text)
    except ValueError:
        number = 0
    if not (0 < number < 1 or (isinstance(number, int) and number >= 1)):
        raise click.BadParameter(
            f"{text!r} is not a count from 1, a fraction between 0 and 1, mle, kaiser or parallel."
        )
    return number


def _choice(flag: str, name: str, text: str) -> Callable[[Command], Command]:
    words = [choice for choice in CHOICES[name] if isinstance(choice, str)]
    return click.option(flag, name, type=click.Choice(words), help=text)


_RUNNING = {
    "backend": _choice("--backend", "backend", "What computes. [default: auto]"),
    "precision": _choice("--precision", "precision", "The precision of products. [default: auto]"),
    "missing": _choice(
        "--missing",
        "missing",
        "Refuse gaps, drop their rows, or fill them from the means or the components.",
    ),
    "memory_limit": click.option("--memory-limit", metavar="SIZE", help="Such as 2GB."),
    "progress": click.option(
        "--progress/--no-progress", default=None, help="[default: on long work at a terminal]"
    ),
    "scheduler": click.option("--scheduler", metavar="ADDRESS", help="Run on this Dask cluster."),
}
_FITTING = {
    "n_components": click.option(
        "-k",
        "n_components",
        metavar="K",
        callback=_components,
        help="A count of components, the fraction of the variance to keep, or a rule: mle, "
        "kaiser or parallel. [default: all]",
    ),
    "preprocess": _choice(
        "--preprocess",
        "preprocess",
        "First scale rows to length 1, take log(1 + x), or take it of counts per 10,000.",
    ),
    "scale": _choice("--scale", "scale", "Divide each column by its deviation or its range."),
    "whiten": click.option("--whiten", is_flag=True, default=None, help="Scores of variance 1."),
    "center": click.option("--center/--no-center", default=None, help="[default: center]"),
    "svd_solver": _choice("--solver", "svd_solver", "The method. [default: auto]"),
    **_RUNNING,
}

inputs_argument = click.argument("inputs", metavar="INPUT...", nargs=-1, required=True)
json_option = click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")


def running_options(command: Command) -> Command:
    """Add the options for applying a model. The command gets those given as `settings`."""
    return _gathering(command, _RUNNING)


def fitting_options(command: Command) -> Command:
    """Add the options of a fit. The command gets those given as `settings`, named as in `PCA`."""
    return _gathering(command, _FITTING)


def _gathering(command: Command, options: dict[str, Callable[[Command], Command]]) -> Command:
    @wraps(command)
    def gather(**arguments: object) -> None:
        given: Given = {
            name: value for name in options if (value := arguments.pop(name)) is not None
        }
        if "scheduler" not in given:
            return command(settings=given, **arguments)
        if given.get("backend", "auto") not in ("auto", "dask"):
            raise click.UsageError("--scheduler needs --backend dask, or no --backend.")
        with _cluster(given.pop("scheduler")):
            return command(settings=given | {"backend": "dask"}, **arguments)

    decorated: Command = gather
    for option in reversed(options.values()):
        decorated = option(decorated)
    return decorated


@contextmanager
def _cluster(address: str) -> Iterator[None]:
    distributed = require("distributed", "dask")
    try:
        client = distributed.Client(address, timeout=10)
    except (OSError, ValueError, RuntimeError) as error:
        raise click.ClickException(
            f"Cannot reach a Dask scheduler at {address}: {error}"
        ) from error
    with client:
        try:
            yield
        except distributed.KilledWorker as error:
            raise click.ClickException(f"{error} Try a lower --memory-limit.") from error
