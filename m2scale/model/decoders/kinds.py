"""What each kind of decoder pack can do. It needs no PyTorch, so a driver can plan, and refuse, before any loads."""

from typing import NamedTuple

from m2scale.config import schema
from m2scale.config.pack import Pack
from m2scale.errors import UserError
from m2scale.search.beam import Search

COPIES = 8  # of one state, that a parallel decoder tells apart


class Abilities(NamedTuple):
    stacks: int = 1  # copies of the ordinary decoder's layers
    distilled: bool = False  # whether it learns the model's own translations, unless its pack says otherwise
    usual_beam: int = Search.beam
    has_beam: bool = True
    stepwise: bool = True  # whether it chooses one token after another, and so can avoid repeats
    samples: bool = False
    waits: bool = False


ORDINARY = Abilities(samples=True, waits=True)
_PARALLEL = Abilities(distilled=True, usual_beam=1, has_beam=False, stepwise=False)
_ABILITIES = {
    "causal": ORDINARY,
    "ctc": _PARALLEL,
    "masked": _PARALLEL._replace(has_beam=True),
    "blocks": _PARALLEL,
    "fertility": _PARALLEL,
    "reversed": Abilities(),
    "reranked": Abilities(),
    "agreement": Abilities(stacks=2, samples=True),
    "asynchronous": Abilities(stacks=2, samples=True),
    "synchronous": Abilities(),
    "simultaneous": ORDINARY._replace(distilled=True),
    **dict.fromkeys(("cascaded", "cache", "double-attention"), Abilities(stacks=0)),
    **dict.fromkeys(("concatenation", "two-pass", "picture-tokens", "imagination", "latent"), Abilities()),
}


def abilities_of(pack: Pack | None) -> Abilities:
    return _ABILITIES.get(pack.kind, ORDINARY) if pack else ORDINARY


def is_distilled(pack: Pack | None) -> bool:
    return abilities_of(pack).distilled if pack is None or pack.distil is None else pack.distil


def search_for(
    pack: Pack | None, beam: int | None, length_penalty: float = Search.length_penalty, no_repeat: int = 0
) -> Search:
    """With no beam, the decoder's usual one. What the decoder cannot do is refused."""
    can = abilities_of(pack)
    search = Search(can.usual_beam if beam is None else beam, length_penalty, no_repeat)
    if pack and search.beam > 1 and not can.has_beam:
        raise UserError(f"The {pack.title} writes one translation, and has no beam. Leave the beam and n-best out.")
    if pack and no_repeat and not can.stepwise:
        raise UserError(f"The {pack.title} writes several tokens at once, so it cannot avoid repeats.")
    if pack and pack.kind == "synchronous" and search.beam > 1 and search.beam % 2:
        raise UserError(f"The {pack.title} sends half of its beam each way, so the beam must be even.")
    return search


def require_generation(pack: Pack | None, how: schema.Generation) -> None:
    search_for(pack, how.hypotheses)
    if pack and pack.has_reader:
        raise UserError(f"The {pack.title} reads what surrounds a sentence, and here each stands alone. Leave it out.")
    if pack and how.sampling and not abilities_of(pack).samples:
        raise UserError(f"The {pack.title} does not write from left to right, so it cannot sample.")
