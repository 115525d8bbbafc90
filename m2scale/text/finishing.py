"""Puts a translated sentence back into its line: its syntax, its arguments' order, its access key and its margins."""

from collections.abc import Mapping, Sequence

from m2scale.text.layout import Choice, Insert
from m2scale.text.locales import conventions_of
from m2scale.text.source import Sentence
from m2scale.text.translation import Joint, Translation, best_joined

Found = Mapping[Sentence, list[Translation]]


def finished(
    sentence: Sentence, text: str, score: float, warnings: Sequence[str], target: str, found: Found
) -> Translation:
    """`found` has the translations of the sentence's branches."""
    syntax, before, after = sentence.syntax, sentence.before, sentence.after
    warnings = [*warnings, sentence.warning] if sentence.warning else warnings
    if sentence.is_translatable and not text.strip():
        warnings = [*warnings, "The model wrote nothing for a sentence."]
    if before.strip() and text.startswith(before.lstrip()) and not sentence.untranslated().startswith(before.lstrip()):
        text = text.removeprefix(before.lstrip())  # a model that has learnt such lists may write the marker itself
    if sentence.accelerator:
        text = sentence.accelerator.put_into(text)
    if not syntax.tokens:
        joint = Joint(is_closed=bool(after))
        return Translation(before + syntax.unquoted(text) + after, score, tuple(warnings), joint)
    notes, order = list(warnings), syntax.arguments_in(text)
    texts, numbered = dict[int, str](), dict[int, str]()
    for number in syntax.numbers_in(text):
        if isinstance(content := syntax.tokens[number], Insert):
            texts[number], numbered[number] = content.text, content.numbered or content.text
        else:
            chosen = _chosen(content, sentence.branches[number], target, found)
            texts[number] = numbered[number] = chosen.text
            score, notes = score + chosen.score, [*notes, *chosen.warnings]
    is_reordered = order != sorted(order)
    if is_reordered and not syntax.can_number:
        texts |= {place: texts[number] for place, number in zip(order, sorted(order), strict=True)}
        listed = ", ".join(texts[number] for number in order)
        notes.append(f"The model reordered {listed:.60}. Their order was restored, so check the words around them.")
        is_reordered = False
    text = text if text == sentence.untranslated() else syntax.unquoted(text)
    plain, with_numbers = (before + syntax.substituted(text, own.__getitem__) + after for own in (texts, numbered))
    joint = Joint(bool(after), with_numbers, is_reordered)
    return Translation(with_numbers if is_reordered else plain, score, tuple(notes), joint)


def _chosen(choice: Choice, branches: list[list[Sentence]], target: str, found: Found) -> Translation:
    """The selection, with the best translation of each branch."""
    best = [best_joined([found[sentence][:1] for sentence in branch], 1)[0] for branch in branches]
    text = "".join(syntax + own.text for syntax, own in zip(choice.syntax, best, strict=False)) + choice.syntax[-1]
    warnings = [warning for own in best for warning in own.warnings] + [choice.warning] * bool(choice.warning)
    if choice.plural_keys and (lacking := conventions_of(target).plural_categories - choice.plural_keys):
        warnings.append(f"The plural has no branch for {' or '.join(sorted(lacking))}, which {target} needs.")
    return Translation(text, sum(own.score for own in best), tuple(warnings))
