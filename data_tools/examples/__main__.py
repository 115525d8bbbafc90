"""python -m data_tools.examples CORPUS: download an example corpus, and split it as the recipes expect."""

import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Annotated

import typer

from data_tools.examples import europarl, europarl_v7, fillets, help_pages, published, tatoeba
from m2scale import storage
from m2scale.errors import UserError, redact, suggestion

# Each corpus's builder, and the address of the folder that it reads.
CORPORA: dict[str, tuple[Callable[[str, Path], None], str]] = {
    "multi30k": (published.multi30k, "https://raw.githubusercontent.com/multi30k/dataset/master/data/task1/raw"),
    "ntrex": (published.ntrex, "https://raw.githubusercontent.com/MicrosoftTranslator/NTREX/main/NTREX-128"),
    "tatoeba": (tatoeba.build, "https://www.manythings.org/anki"),
    "help": (help_pages.build, "https://deb.debian.org/debian/pool/main/libr/libreoffice"),
    "europarl": (europarl.build, "https://raw.githubusercontent.com/mjlaali/Europarl-ConcoDisco/master/xml-files"),
    "europarl-v7": (europarl_v7.build, "https://www.statmt.org/europarl/v7"),
    "fillets": (fillets.build, "https://deb.debian.org/debian/pool/main/f/fillets-ng-data"),
}


def build(corpus: str, out: Path, source: str | None = None) -> Path:
    """Write the folder `out`/`corpus`. It appears only once it is complete, and is never overwritten."""
    if corpus not in CORPORA:
        raise UserError(f"There is no example corpus '{corpus}'. {suggestion(corpus, CORPORA)}")
    builder, address = CORPORA[corpus]
    if (folder := out.expanduser() / corpus).exists():
        raise UserError(f"{folder} exists already. To build it again, delete it or choose another --out.")
    folder.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".building-", dir=folder.parent) as scratch:
        (staged := Path(scratch, corpus)).mkdir()
        try:
            builder(storage.absolute(source or address).rstrip("/"), staged)
        except (UserError, OSError) as error:
            raise UserError(
                f"{error}\nYou can also download the files yourself, and name their folder with --source."
            ) from None
        return staged.rename(folder)


def main(
    corpus: Annotated[str, typer.Argument(help=f"One of {', '.join(CORPORA)}.")],
    out: Annotated[Path, typer.Option(help="The corpus gets a folder in this one.")] = Path("corpora"),
    source: Annotated[str | None, typer.Option(help="A mirror, or a folder of the original downloads.")] = None,
) -> None:
    """Download an example corpus, and split it as the recipes expect."""
    try:
        print(build(corpus, out, source))
    except (UserError, OSError) as error:
        print(redact(f"Error: {error}"), file=sys.stderr)
        sys.exit(2)


if __name__ == "__main__":
    typer.run(main)
