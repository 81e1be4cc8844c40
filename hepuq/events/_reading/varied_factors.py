"""A weight or envelope systematic of a whole sample: its rule, its normalisation, and whether it is a factor at all."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.special import fdtri

from hepuq.core import InputError
from hepuq.events._declarations.dataset import Effect
from hepuq.events._declarations.systematic import Envelope
from hepuq.events._dependence import is_unconditional
from hepuq.events._pdf_sets import Rule, pdf_rule, require_complete
from hepuq.events._reading.factors import expressions, is_from_file, key_of, stored_entries
from hepuq.events._reading.recipe import DIRECTIONS
from hepuq.events._reading.sample import Read
from hepuq.events._vocabulary import blamed
from hepuq.expressions import Array, parse

_ENOUGH_EVENTS = 20
# The lengths of NanoAOD's PDF weights that begin with the central member, and those that end with two for alpha_s.
_WITH_CENTRAL, _WITH_ALPHA_S = (31, 33, 41, 43, 101, 103), (32, 33, 42, 43, 102, 103)


@dataclass(frozen=True)
class Reweighting:
    """Makes the factors that are used from those that were read: `given @ matrix + constant`."""

    effect: Effect
    rule: Rule | None
    """None for a weight, whose two factors are up and down."""
    matrix: Array
    constant: Array

    def columns(self, given: Array) -> dict[str, Array]:
        factors, name = given @ self.matrix[stored_entries(self.effect)] + self.constant, self.effect.nuisance
        if self.rule:
            return {f"factors/{name}": factors}
        return {f"factor/{name}/{direction}": side for direction, side in zip(DIRECTIONS, factors.T, strict=True)}

    def rates(self, means: Array) -> tuple[float, float]:
        """The yield at +1 and -1 standard deviations over the nominal one, from the means of the given factors."""
        changes = means @ self.matrix + self.constant - 1
        if self.rule is None:
            up, down = changes
        elif self.rule.combine != "envelope":
            up, down = np.linalg.norm(changes) * np.array([1, -1])
        else:
            up, down = changes.max(), changes.min()
            up, down = (up if up > 1e-9 else -down), (down if down < -1e-9 else -up)
        return float(1 + up), float(1 + down)


def reweighting(read: Read, effect: Effect) -> Reweighting:
    envelope = effect.systematic.envelope
    with blamed(key_of(effect)):
        rule = _rule(read, effect, envelope) if envelope else None
        means = _means(read, effect)
        if not effect.systematic.as_given:
            _require_factor(read, effect, rule)
        _require_variation(read, effect)
        totals = _totals(read, effect, rule) if effect.systematic.cross_section == "fixed" else np.ones(len(means))
    if rule:
        matrix, offset = rule.deviations(means / totals)
    else:
        matrix = np.eye(2) if len(means) == 2 else np.array([[1.0, -1.0]])
        offset = matrix.sum(axis=0)
    return Reweighting(effect, rule, effect.strength * matrix / totals[:, None], 1 - effect.strength * offset)


def _means(read: Read, effect: Effect) -> Array:
    """Of each factor over the selected events. Where the Standard Model weights cancel, their sizes are used."""
    nominal, (sizes, absolute) = read.total("regions")[:, 1].sum(), read.total("sizes")
    if nominal > 0.1 * absolute:
        return read.total("yield", effect.nuisance) / nominal
    return 1 + read.total("moments", effect.nuisance)[0] / (sizes or 1.0)


def _rule(read: Read, effect: Effect, envelope: Envelope) -> Rule:
    named = {tally.notes.get(f"pdf/{effect.name}", ()) for tally in read.tallies if tally.entries} - {()}
    if len(named) > 1:
        raise InputError(f"The files of '{read.recipe.name}' hold different PDF sets. Make a sample of each kind.")
    ids = next(iter(named), ())
    rule = pdf_rule(ids, envelope.members)
    if rule is None:
        rule = _stated_rule(read, effect, envelope, ids)
    elif envelope.members and envelope.combine == "envelope":
        rule = replace(rule, combine="envelope", members=tuple(envelope.members), alpha_s=())
    require_complete(rule)
    return rule


def _stated_rule(read: Read, effect: Effect, envelope: Envelope, ids: tuple[int, ...]) -> Rule:
    """For members that the file does not name as those of a known set."""
    width, central, alpha_s = envelope.width, envelope.central, envelope.alpha_s or ()
    chosen = envelope.members or range(width)
    if envelope.factors == "LHEPdfWeight" or (ids and isinstance(envelope.factors, str)):
        if envelope.combine == "envelope" and not envelope.members:
            raise InputError(
                "These are the members of a PDF set whose rule is not known. Add `combine: hessian`, `combine: paired` "
                "or `combine: replicas`, as the set's authors say."
            )
        # LHAPDF starts each set at a round number.
        if central is None and (ids[0] % 10 == 0 if ids else width in _WITH_CENTRAL):
            central = 0
        if not alpha_s and width in _WITH_ALPHA_S and {width - 2, width - 1} <= set(chosen):
            alpha_s = (width - 2, width - 1) if envelope.combine in ("hessian", "replicas") else ()
    combine = envelope.combine
    if combine == "hessian" and _in_pairs(read, effect, len(chosen) // 2):
        combine, alpha_s = "paired", envelope.alpha_s or ()
    if combine == "paired" and central is None and len(chosen) % 2:
        central = chosen[0]
    members = tuple(entry for entry in chosen if entry != central and entry not in alpha_s)
    common, own = read.total("spread", effect.nuisance)
    displaced = central is None and len(members) >= 10 and 0 < 9 * own < common * len(members)
    if combine == "hessian" and displaced and is_from_file(effect) and not effect.systematic.as_given:
        raise InputError(
            f"In '{read.recipe.name}' these members differ from 1 far more than from each other, so they are no "
            "variations of the nominal weight. Name the set's central member, as in `central: 0`."
        )
    return Rule(combine, members, central, tuple(alpha_s), envelope.confidence)


def _in_pairs(read: Read, effect: Effect, pairs: int) -> bool:
    """Whether neighbouring members are opposite. Independent ones look so less than once in 10,000 times."""
    even, odd = read.total("pairs", effect.nuisance)
    return bool(pairs and even < fdtri(pairs, pairs, 1e-4) * odd)


def _require_factor(read: Read, effect: Effect, rule: Rule | None) -> None:
    events, name = read.total("regions")[:, 0].sum(), effect.nuisance
    members = list(rule.members) if rule else list(range(len(expressions(effect))))
    sums, squares = read.total("moments", name)[:, members]
    changes = sums / (read.total("sizes")[0] or 1.0)
    nominal = _resembled(read, effect, len(members)) if events >= _ENOUGH_EVENTS else None
    divided = bool(rule and effect.systematic.envelope and effect.systematic.envelope.divide_by)
    divided |= all(parse(text).value == "/" for text in expressions(effect))
    one_way = (
        len(members) > 1
        and (rule is None or (rule.combine == "envelope" and rule.central is None))
        and is_from_file(effect)
        and abs(np.sign(changes).sum()) == len(members)
        and np.abs(changes).min() > max(np.ptp(changes), 0.25 if divided else 0.03)
        and (sums**2 > 25 * squares).all()
    )
    gross = read.total("gross", name) > events / 2 and (events >= _ENOUGH_EVENTS or _beyond_doubt(effect, changes))
    if nominal or one_way or gross:
        found = (
            f"are {1 + changes.min():.3g} to {1 + changes.max():.3g} on average" if len(changes) else "are not near 1"
        )
        found = f"follow {nominal}, and {found}" if nominal else found
        remedy = "Name the nominal weight under `divide_by`" if rule else "Divide by the nominal one, as in `w_up / w`"
        raise InputError(
            f"These must be factors on the weight, with 1 for no change, but in '{read.recipe.name}' they {found}. "
            f"{remedy}. If they are the factors that you mean, add `as_given: true` to the systematic."
        )


def _beyond_doubt(effect: Effect, changes: Array) -> bool:
    """A few events may have unusual factors, but not these."""
    return bool(not is_from_file(effect) or (np.abs(changes + 1) > 20).all() or (np.abs(changes + 1) < 0.05).all())


def _resembled(read: Read, effect: Effect, members: int) -> str | None:
    """The nominal weight, or the part of it, that the supposed factors are variations of."""
    texts = {key[2] for tally in read.tallies for key in tally.sums if key[:2] == ("likeness", effect.nuisance)}
    plain = is_from_file(effect) and all(parse(text).value != "/" for text in expressions(effect))
    for text in sorted(texts, key=lambda text: (text.startswith("the "), text)) if plain else ():
        (count, f, _), (_, ff, fw), (_, _, ww) = read.total("likeness", effect.nuisance, text)
        from_one, from_weight = ff - 2 * f + count, ff - 2 * fw + ww
        if members > 1:
            alike = from_one > 1e-6 * count and from_weight < 0.06 * from_one
        else:
            # One side is a multiple of the weight. The weight itself is a factor: a correction applied twice.
            scatter = ff - f * f / count
            alike = scatter > 1e-6 * ff and ww > 0 and ff - fw * fw / ww < 0.1 * scatter and from_weight > 1e-9 * ff
        if alike:
            return text if text.startswith("the ") else f"`{text}`"
    return None


def _require_variation(read: Read, effect: Effect) -> None:
    """A factor with a condition, or a product over objects, may well be 1 throughout a sample."""
    plain = all(map(is_unconditional, expressions(effect)))
    if plain and read.total("cuts")[0, 0] >= _ENOUGH_EVENTS and not read.total("varied", effect.nuisance):
        raise InputError(
            f"This is 1 for every event of '{read.recipe.name}', so it varies nothing. Correct it, or list the samples "
            "that it applies to under `samples`."
        )


def _totals(read: Read, effect: Effect, rule: Rule | None) -> Array:
    """The mean of each factor over all generated events."""
    sample, uncut = read.recipe.sample, read.total("uncut", effect.nuisance)
    files = [outcome.tallies[()] for piece, outcome in read.pieces if piece.share.index == 0]
    recorded = [tally.notes.get(f"runs/{effect.name}") for tally in files]
    if sample.sum_of_weights != "events" and all(recorded):
        total, varied = (sum(each[place] for each in recorded if each) for place in (0, 1))
    elif read.cross_section is None or np.isclose(uncut[-1], read.sum_of_weights, rtol=1e-4, atol=0):
        total, varied = uncut[-1], uncut[:-1]
    else:
        raise InputError(
            f"The files of '{read.recipe.name}' neither hold all generated events nor record the sums of these "
            "variations. Divide each factor by its mean over all generated events, and say `cross_section: varies`."
        )
    totals = varied / total if total else np.ones(len(uncut) - 1)
    # Some NanoAOD versions store all sums too large by one factor, which the central entry shows.
    sums, squares = read.total("moments", effect.nuisance)
    central = [rule.central] if rule and rule.central is not None else np.flatnonzero(squares < 1e-5 * squares.max())
    if len(central) and totals[central[0]] > 0:
        totals = totals / totals[central[0]]
    used = [*rule.members, *rule.alpha_s] if rule else list(range(len(sums)))
    if not ((totals[used] > 0.2) & (totals[used] < 5)).all():
        raise InputError(
            f"Over all generated events of '{read.recipe.name}' these factors average {totals[used].min():.3g} to "
            f"{totals[used].max():.3g}, which cannot normalise them. Check the file, or say `cross_section: varies`."
        )
    return np.where(totals > 0, totals, 1.0)
