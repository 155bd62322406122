"""Find the directions in which paths tend to end wrong, and shift the endpoints along them."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from scipy import special, stats

from empirical._engine.arrays import (
    Columns,
    Flags,
    Floats,
    Integers,
    column,
    lengths,
    take,
    to_host,
    unit_rows,
)
from empirical._engine.cohort import Cohort
from empirical._engine.devices import upload
from empirical._engine.keys import Keys, child, children, normals
from empirical._methods.heat.endpoints import Branch, Mixture, Proposal
from empirical._methods.heat.error_sets import ErrorSets, Samples
from empirical._methods.heat.levels import Exploration, tilted_levels, without_crowding
from empirical._methods.heat.tuning import TUNING

# A label, or a saturated score, changes only at wrong samples, so longer offsets may be needed.
_STRETCHES = (1.0, 1.5, 2.5)
_FEWEST_CHANGED = 0.08
_REGRESSION, _LEVELS, _TRIAL, _FACES, _REFIT = range(5)


@dataclass
class Descents(Columns):
    """Unit vectors against the margin's gradients."""

    owner: Integers
    vectors: torch.Tensor
    is_spare: Flags
    """A spare descent is used only on a face that has few others."""


class Directions(NamedTuple):
    vectors: torch.Tensor
    """The length of each says how well other gradients agree: 1 on a plane, less on a network."""
    shares: Floats
    reach: Floats
    """The share of the wrong endpoints that lie about in each direction."""
    missed: float = 0.0
    """The gradients that resemble no other, as a share of the first level's samples. As in Good
    and Turing's rule, it is a rough guide to the share of the faces that were not seen."""


def make_proposal(
    found: Exploration, chance: Floats, wrong_chance: Floats, keys: Keys
) -> tuple[Proposal, Samples]:
    """``chance`` sets how deep the levels go, and ``wrong_chance`` how long the shifts are.

    Also returns some wrong endpoints like those that the proposal will draw.
    """
    errors, guided = found.errors, found.errors.cohort.model.has_gradients
    plain = _branch(Mixture.normal(errors), *found.levels(chance))
    plain = without_crowding(errors, plain, child(keys, _TRIAL))
    owners = found.owners[wrong_chance[found.owners] < TUNING.deepest_share / 2]
    # Regression finds one plane for each rival, which a shift reaches without levels.
    is_rare = (plain.level_counts >= TUNING.rare_levels) & guided
    if guided:
        descents = _explored_descents(found, owners[found.wrong_chance[owners] > 0], is_rare)
        directions = _by_gradients(descents, owners, is_rare)
    else:
        directions = _by_regression(found, owners, child(keys, _REGRESSION))
    # Only the plain branch reaches unseen faces, so there it must keep most of the draws.
    misses_faces = np.zeros_like(is_rare)
    for owner, each in directions.items():
        misses_faces[owner] = is_rare[owner] and each.missed > TUNING.most_missed
    if len(again := np.flatnonzero(misses_faces)):
        parent, key = children(child(keys[again], _FACES), TUNING.face_samples)
        more = errors.sample(again[parent], parent, key, normals(key, errors.cohort.origins))
        descents = Descents.joined([descents, _descents(errors, more, is_spare=True)])
        directions |= _by_gradients(descents, again, is_rare)
    law = _mixture(errors.cohort, directions, wrong_chance)
    most = plain.level_counts * (law.counts > 1) * (is_rare & ~misses_faces)
    # After many levels the samples have few ancestors, and their gradients share those ancestors'
    # noise. So the shifts are fitted again, and the earlier gradients are kept as spares.
    if len(again := np.flatnonzero(most)):
        descents.is_spare[:] = True
        shifted = _shifted_descents(errors, law, again, child(keys, _REFIT))
        directions |= _by_gradients(Descents.joined([shifted, descents]), again, is_rare)
        law = _mixture(errors.cohort, directions, wrong_chance)
    levels, step_sizes, fresh = tilted_levels(errors, law, most, child(keys, _LEVELS))
    tilted = _branch(law, levels, step_sizes)
    share = TUNING.tilted_share / (1 + plain.level_counts / TUNING.tilted_share_levels)
    share = np.where(tilted.level_counts > 0, TUNING.share_with_levels, share)
    # An endpoint that has made a shift of its own would look far lighter than a fresh one.
    ends = Samples.joined([fresh, found.last[most[found.last.owner] == 0]])
    return Proposal(plain, tilted, share * (law.counts > 0), misses_faces), ends[ends.wrong]


def _branch(law: Mixture, levels: Floats, step_sizes: Floats) -> Branch:
    discounts = 1 / (1 + TUNING.family_growth * np.isfinite(levels).sum(axis=1)) ** 2
    return Branch(law, levels, step_sizes, discounts)


def _mixture(cohort: Cohort, directions: dict[int, Directions], wrong_chance: Floats) -> Mixture:
    count = max((len(each.shares) for each in directions.values()), default=0)
    shifts = cohort.origins.new_zeros(len(cohort), count, cohort.dim)
    law = Mixture(shifts, np.zeros((len(cohort), count)), np.zeros(len(cohort)))
    for owner, (vectors, shares, reach, _) in directions.items():
        # A plane that is passed with this chance lies at this distance.
        distances = -special.ndtri(wrong_chance[owner] * reach) - TUNING.shortening
        shifts[owner, : len(shares)] = vectors * column(distances, vectors)
        law.shares[owner, : len(shares)] = shares / shares.sum()
    terms = law.shares * lengths(shifts)
    for owner, each in directions.items():
        law.slopes[owner] = TUNING.slope / terms[owner, : len(each.shares)].sum()
    return law


def _explored_descents(found: Exploration, owners: Integers, is_rare: Flags) -> Descents:
    # Subset simulation can lose parts of the error set on its way down, so the first level counts.
    late = np.arange(len(found.last)) % TUNING.gradients < TUNING.gradients * 2 // 3
    is_spare = np.arange(len(found.first)) % TUNING.population >= TUNING.gradients // 3
    # Where hits are rare, plain draws seldom make up for a lost face, so all of that level is used.
    spares = found.first[is_spare & is_rare[found.first.owner]]
    at = Samples.joined([found.first[~is_spare], found.last[late], spares])
    wanted = np.flatnonzero(np.isin(at.owner, owners))
    return _descents(found.errors, at[wanted], wanted >= len(at) - len(spares))


def _shifted_descents(errors: ErrorSets, law: Mixture, owners: Integers, keys: Keys) -> Descents:
    """At those of some fresh draws from the law that have the lowest scores."""
    size = TUNING.refit_samples
    drawn = law.sample(errors, owners, keys, size)
    order = law.scores(drawn).reshape(-1, size).argsort(axis=1, kind="stable")
    lowest = order[:, : TUNING.gradients] + size * np.arange(len(owners))[:, None]
    return _descents(errors, drawn[lowest.ravel()], is_spare=False)


def _descents(errors: ErrorSets, at: Samples, is_spare: Flags | bool) -> Descents:
    factors = errors.factors(at.owner, at.offsets)
    vectors = -unit_rows(errors.cohort.ask_gradients(at.owner, at.offsets, factors, at.rival))
    # Behind a thin obstacle, descent leads back towards the start.
    outward = to_host((vectors * at.offsets).sum(dim=1)) > 0
    return Descents(at.owner, vectors, np.full(len(at), is_spare))[outward]


def _by_gradients(descents: Descents, owners: Integers, is_rare: Flags) -> dict[int, Directions]:
    own = {owner: np.flatnonzero(descents.owner == owner) for owner in owners.tolist()}
    each = {owner: take(descents.vectors, rows) for owner, rows in own.items() if len(rows) > 1}
    # One read serves all the points, since the host waits for each.
    products = [(rows @ rows.T).flatten() for rows in each.values()]
    cosines = to_host(torch.cat([descents.vectors.new_zeros(0), *products]))
    parts = np.split(cosines, np.cumsum([len(part) for part in products], dtype=int))
    smoothed = {
        owner: _smooth(
            rows, part.reshape(len(rows), -1), descents.is_spare[own[owner]], is_rare[owner]
        )
        for (owner, rows), part in zip(each.items(), parts, strict=False)
    }
    return {owner: directions for owner, directions in smoothed.items() if len(directions.shares)}


def _smooth(descents: torch.Tensor, cosines: Floats, is_spare: Flags, is_rare: bool) -> Directions:
    """Average each descent with those like it. The descents of one flat face become one."""
    same_face = _same_face(cosines) if is_rare else TUNING.same_face[0]
    company = (cosines[:, ~is_spare] > same_face).sum(axis=1)
    used = np.flatnonzero(~is_spare | (company < TUNING.few_gradients))
    descents, cosines = take(descents, used), cosines[np.ix_(used, used)]
    likeness = np.where(cosines > same_face, cosines, 0) ** TUNING.sharpness[int(is_rare)]
    # Each row holds the weights of the descents in one mean, which has length 1.
    means = likeness / np.sqrt((likeness @ cosines * likeness).sum(axis=1, keepdims=True))
    # A descent is not asked whether it agrees with its own mean.
    others = likeness - np.diag(likeness.diagonal())
    votes = (others * (means @ cosines)).sum(axis=1)
    agreement = np.divide(votes, others.sum(axis=1), out=0 * votes, where=others.any(axis=1))
    alone = agreement <= 0
    if is_rare and not alone.all():
        agreement[alone] = agreement[~alone].mean()
    twin = (means @ cosines @ means.T > TUNING.same_shift).argmax(axis=1)
    kept, counts = np.unique(twin[agreement > 0], return_counts=True)
    weights = (means * agreement.clip(0)[:, None])[kept]
    vectors = upload(weights.astype(np.float32), descents.device).to(descents) @ descents
    missed = alone.sum() / TUNING.population
    reach = likeness.mean(axis=1)[kept]
    # The samples crowd in a few directions, and heavy weights arise in the others. So for rare hits
    # the share of a face, which would be in proportion to its reach, follows the root of that.
    shares = counts / np.sqrt(reach) if is_rare else counts.astype(float)
    return Directions(vectors, shares, reach, missed)


def _same_face(cosines: Floats) -> float:
    """The cosine of twice the usual angle between a descent and its nearest neighbour.

    No fixed cosine would do, since two faces of a linear model can be more alike than two parts
    of one face of a network.
    """
    nearest = np.median(np.sort(cosines, axis=1)[:, -2]).clip(0)
    return float(np.clip(2 * nearest**2 - 1, *TUNING.same_face))


def _by_regression(found: Exploration, owners: Integers, keys: Keys) -> dict[int, Directions]:
    """Fit a plane to the ranks of each margin, which no scaling of the margin changes."""
    errors, dim = found.errors, found.errors.cohort.dim
    size, directions = max(3 * dim, TUNING.population), dict[int, Directions]()
    for number, stretch in enumerate(_STRETCHES if dim <= TUNING.regression_dim else ()):
        owners = owners[~np.isin(owners, list(directions))]
        parent, key = children(child(keys[owners], number), size)
        offsets = normals(key, errors.cohort.origins)
        margins = errors.read(owners[parent], offsets, stretch)[0]
        for row, owner in enumerate(owners.tolist()):
            own, design = margins[parent == row], to_host(offsets[row * size : (row + 1) * size])
            least = own.min(axis=1)
            if np.mean(least < least.max()) >= _FEWEST_CHANGED:
                nearest = own[np.argsort(least, kind="stable")[: size // 8]].argmin(axis=1)
                columns, counts = np.unique(nearest, return_counts=True)
                scores = special.ndtri(stats.rankdata(own[:, columns], axis=0) / (size + 1))
                slopes = np.linalg.lstsq(design, scores.mean(axis=0) - scores)[0]
                vectors = unit_rows(torch.from_numpy(slopes.T).to(offsets))
                directions[owner] = Directions(vectors, counts.astype(float), counts / counts.sum())
    return directions
