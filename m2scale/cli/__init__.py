"""The `m2scale` command. Each command imports what it needs when it runs, so that --help answers at once."""

import logging
import signal
import sys
from collections.abc import Sequence

import typer

from m2scale.cli import backtranslate, demo, evaluate, experiments, init, models, serve, train, translate
from m2scale.errors import RunError, UserError

app = typer.Typer(
    help="Modular multilingual translation: train on English-centric data, translate between all languages.",
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for command in (
    demo.demo,
    init.init,
    train.prepare,
    train.plan,
    train.train,
    translate.translate,
    translate.score,
    evaluate.evaluate,
    evaluate.analyze,
    experiments.sweep,
    experiments.compare,
    backtranslate.backtranslate,
    models.add_language,
    models.merge,
    models.info,
    serve.serve,
):
    app.command()(command)


class _Messages(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        # sys.stderr is looked up each time, because a progress bar redirects it.
        print(("Warning: " if record.levelno >= logging.WARNING else "") + record.getMessage(), file=sys.stderr)


def main(arguments: Sequence[str] | None = None) -> None:
    for package in ("m2scale", "data_tools", "ray_jobs"):
        logger = logging.getLogger(package)
        logger.handlers, logger.propagate = [_Messages()], False
        logger.setLevel(logging.INFO)
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))  # so that clean-up runs
    try:
        app(arguments, prog_name="m2scale")
    except UserError as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(2)
    except (RunError, OSError) as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(1)
