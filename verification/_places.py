"""Places in the papers: their keys, their names, and those that state nothing to check."""

import re

PAPERS = {
    "I": "Georgiev, Franken and Mukherjee, *Heating up decision boundaries: isocapacitory "
    "saturation, adversarial scenarios and generalization bounds*, ICLR 2021",
    "II": "the supplement to Zhang et al., *A Manifold View of Adversarial Risk*, AISTATS 2022",
}

_KINDS = {
    "eq": "({})",
    "prop": "Proposition {}",
    "lemma": "Lemma {}",
    "theorem": "Theorem {}",
    "corollary": "Corollary {}",
    "remark": "Remark {}",
    "def": "Definition {}",
    "alg": "Algorithm {}",
    "fig": "Figure {}",
    "table": "Table {}",
    "sec": "Section {}",
}
_KEY = re.compile(rf"(II-)?({'|'.join(_KINDS)})-([A-Z]?\.?\d+(?:\.\d+)?)")

DEFINITIONS = {
    "eq-1": "the hitting probability ψ",
    "eq-2": "the relative error volume μ",
    "eq-5": "the saturation τ, whose exponent needs n ≥ 3",
    "def-1": "η-compression",
    "eq-7": "the condition of Definition 1",
    "def-2": "Brownian motion, with variance t per coordinate",
    "eq-22": "capacity",
    "eq-26": "curvature, by tangent balls",
    "eq-31": "the line average 𝒦 of the curvature",
    "eq-33": "the margin loss",
    "eq-34": "the general form of a generalisation bound",
    "def-3": "compression in the sense of hitting times",
    "eq-40": "the condition of Definition 3",
    "def-4": "the capacity sensitivity S",
    "eq-44": "the formula of Definition 4",
    "eq-45": "the maximum and the mean of S",
    "def-5": "the sensitivity by single paths",
    "eq-54": "the formula of Definition 5",
    "II-def-1": "a tubular neighbourhood",
}

UNAVAILABLE = {
    "fig-4": "its values, and the curvature 1/(12.3 r) fitted to them, are only plotted",
    "II-corollary-1": "the supplement mentions it but does not state it",
}


def place_of(claim_id: str) -> str | None:
    """The key with which an id begins: ``eq-21`` for ``eq-21-corrected``."""
    match = _KEY.match(claim_id)
    return match[0] if match else None


def name(key: str) -> str:
    """A key as the papers print it. Paper I, the usual one, is not named."""
    match = _KEY.fullmatch(key)
    if not match:
        raise ValueError(f"{key!r} is no place in the papers; write it like 'eq-21' or 'prop-A.3'.")
    return ("Paper II, " if match[1] else "") + _KINDS[match[2]].format(match[3])
