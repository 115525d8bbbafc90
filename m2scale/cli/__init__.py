"""The `m2scale` command. Each command imports what it needs when it runs, so that --help answers at once."""

import gc
import signal
import sys
import traceback
from collections.abc import Sequence

import typer

from m2scale.cli import backtranslate, check, demo, evaluate, experiments, init, models, routes, serve, train, translate
from m2scale.cli.messages import heartbeat, messages, say
from m2scale.errors import RunError, UserError

app = typer.Typer(
    help="Modular multilingual translation: train on English-centric data, translate between all languages.",
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
_WAITING_FOR_INPUT = translate.translate, translate.score, serve.serve  # their silence is no sign of work
for command in (
    demo.demo,
    init.init,
    train.prepare,
    train.plan,
    check.check,
    train.train,
    translate.translate,
    translate.score,
    evaluate.evaluate,
    evaluate.analyze,
    experiments.sweep,
    experiments.compare,
    backtranslate.backtranslate,
    models.add_language,
    train.extend,
    routes.choose_routes,
    models.merge,
    models.export,
    models.info,
    serve.serve,
):
    app.command()(command if command in _WAITING_FOR_INPUT else heartbeat()(command))
app.command("import")(heartbeat()(models.import_model))


def main(arguments: Sequence[str] | None = None) -> None:
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))  # so that clean-up runs
    gc.set_threshold(20_000)  # at Python's 700, collections take a sixth of the time of the large imports
    try:
        with messages():
            app(arguments, prog_name="m2scale")
    except (UserError, RunError, OSError) as error:
        say(f"Error: {error}")
        sys.exit(2 if isinstance(error, UserError) else 1)
    except Exception:
        say(traceback.format_exc().rstrip())  # Python's own report would show the secrets in a library's message
        sys.exit(1)
