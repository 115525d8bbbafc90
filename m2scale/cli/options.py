"""Arguments that several commands take."""

from typing import Annotated

from typer import Argument, Option

ConfigFile = Annotated[str, Argument(metavar="CONFIG", help="A YAML config.")]
Overrides = Annotated[list[str] | None, Argument(metavar="[key=value ...]", help="Settings that replace the config's.")]
Model = Annotated[str, Argument(metavar="MODEL", help="A model folder, a URI, or an MLflow models:/ or runs:/ URI.")]
AsJson = Annotated[bool, Option("--json", help="Print one JSON object.")]
Device = Annotated[str, Option(help="auto, cpu, cuda or cuda:N.")]
Precision = Annotated[str, Option(help="auto, fp32, bf16, fp16 or int8.")]
Beam = Annotated[int | None, Option(help="The beam's size: 4, or 1 for a parallel decoder. 1 is greedy search.")]
Via = Annotated[str, Option(help="A language to go through, none to go directly, or auto for the better route.")]
Workers = Annotated[int, Option(min=1, max=16384, help="Ray workers to spread the work over.")]
Domain = Annotated[str | None, Option(help="One of the model's domains.")]
Decoder = Annotated[str | None, Option(help="One of the decoders that extend has added.")]
InDocuments = Annotated[
    bool, Option("--documents", help="Use the sentences around each. A blank line ends a document.")
]
Wait = Annotated[str | None, Option(metavar="K|adaptive", help="Translate word by word, this many words behind.")]
AnyModel = Annotated[str, Argument(metavar="MODEL", help="A model, or a Hugging Face one as hf:NAME or hf:FOLDER.")]
