"""How far a preparation has come with one part."""

from dataclasses import dataclass, field

from data_tools.corpora.listing import ListedSource
from data_tools.prepare.store import Result
from data_tools.prepare.vocabulary import Text
from m2scale.data.views import is_real_pair, languages_of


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
        """The languages whose text is not synthetic, and so may be denoised and train a vocabulary."""
        return set() if self.listed.source.format == "synthetic" else set(self.languages)

    @property
    def text_pairs(self) -> list[str]:
        """The views that pair real text with real text."""
        media = self.listed.source.media
        return [view for view in self.views if is_real_pair(view) and media not in languages_of(view)]

    def measures_of(self, view: str) -> list[str]:
        return [self.measures[code] for code in languages_of(view)]

    def columns(self) -> dict[str, str]:
        return {code: result["files"][0] for code, result in self.encoded.items()}

    def texts(self) -> list[Text]:
        """The part's real text in each language, with the verdicts that say which rows are kept."""
        texts = []
        for code in sorted(self.real_languages):
            verdicts = [file for view, file in self.verdicts.items() if code in languages_of(view)]
            texts.append((self.text, code, self.measures[code], verdicts))
        return texts
