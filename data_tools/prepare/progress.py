"""How far a preparation has come with one part."""

from dataclasses import dataclass, field

from data_tools.corpora.listing import ListedSource
from data_tools.prepare.store import Result
from data_tools.prepare.vocabulary import Text
from m2scale.data.views import languages_of


@dataclass
class Part:
    """Some rows of one source, and what each stage has made of them, by language or by view."""

    listed: ListedSource
    text: str
    views: list[str]
    languages: list[str]
    measures: dict[str, str] = field(default_factory=dict)
    verdicts: dict[str, str] = field(default_factory=dict)
    encoded: dict[str, Result] = field(default_factory=dict)
    indexed: Result = field(default_factory=dict)

    @property
    def real_languages(self) -> set[str]:
        """Those whose text may be denoised and shape a vocabulary."""
        return set() if self.listed.source.format == "synthetic" else set(self.languages)

    def measures_of(self, view: str) -> list[str]:
        return [self.measures[code] for code in languages_of(view)]

    def columns(self) -> dict[str, str]:
        return {code: result["files"][0] for code, result in self.encoded.items()}

    def texts(self) -> list[Text]:
        """Its real text in each language, with what says which rows are kept."""
        return [
            (
                self.text,
                code,
                self.measures[code],
                [f for view, f in self.verdicts.items() if code in languages_of(view)],
            )
            for code in sorted(self.real_languages)
        ]
