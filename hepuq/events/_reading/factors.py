"""Weight and envelope systematics while a file is read: their factors, and the sums that judge and normalise them."""

from contextlib import suppress

import awkward as ak
import numpy as np

from hepuq.core import InputError, Key
from hepuq.events._branches import Chunk, Repairs
from hepuq.events._declarations.dataset import Effect
from hepuq.events._dependence import as_texts
from hepuq.events._formats.files import EventFile
from hepuq.events._formats.root import RootFile
from hepuq.events._formats.source import Arrays, Source
from hepuq.events._frame import LARGEST, Frame
from hepuq.events._pdf_sets import pdf_ids
from hepuq.events._reading.recipe import DIRECTIONS, Recipe
from hepuq.events._reading.tally import Tally
from hepuq.events._vocabulary import Vocabulary
from hepuq.expressions import Array, names_in, parse

# Where NanoAOD's `Runs` tree has the mean of each factor over all generated events.
_MEANS = {"LHEScaleWeight": "LHEScaleSumw", "LHEPdfWeight": "LHEPdfSumw", "PSWeight": "PSSumw"}


def reweightings(recipe: Recipe) -> list[Effect]:
    return [effect for effect in recipe.effects if effect.systematic.weight or effect.systematic.envelope]


def key_of(effect: Effect) -> Key:
    return ("systematics", effect.name, "envelope" if effect.systematic.envelope else "weight")


def expressions(effect: Effect) -> list[str]:
    if envelope := effect.systematic.envelope:
        return [text if _parses(text) else f"`{text}`" for text in as_texts(envelope.factors)]
    return [text for direction in DIRECTIONS if (text := getattr(effect.systematic.weight, direction))]


def _parses(text: str) -> bool:
    """A list of factors may hold branch names that are no expressions."""
    with suppress(InputError):
        return bool(parse(text))
    return False


def is_from_file(effect: Effect) -> bool:
    """Whether the factors are numbers from the file, as opposed to a formula such as `1 + 0.02 * x`."""
    envelope = effect.systematic.envelope
    nodes = {text: parse(text) for text in expressions(effect)}
    return bool(envelope and envelope.divide_by) or any(
        names_in(text) and node.kind != "choice" and node.value not in ("+", "-") for text, node in nodes.items()
    )


def stored_entries(effect: Effect) -> list[int] | slice:
    """The columns of the factors that a rule may need. The first is the central member of a PDF set."""
    envelope = effect.systematic.envelope
    if envelope is None or envelope.members is None:
        return slice(None)
    return sorted({0, envelope.central or 0, *envelope.members, *(envelope.alpha_s or ())})


def given_factors(frame: Frame, effect: Effect) -> Array:
    """(events, entries): all those of an envelope, or the sides of a weight that are given."""
    key = key_of(effect)
    if (envelope := effect.systematic.envelope) is None:
        sides = zip(expressions(effect), DIRECTIONS, strict=False)
        return np.column_stack([frame.numbers(text, (*key, direction)) for text, direction in sides])
    factors = frame.matrix(envelope.factors, envelope.width, (*key, "factors"))
    if envelope.divide_by is None:
        return factors
    nominal = frame.numbers(envelope.divide_by, (*key, "divide_by"))[:, None]
    if factors[nominal[:, 0] == 0][:, envelope.members or slice(None)].any():
        raise InputError("This is 0 for events whose variations are not.", (*key, "divide_by"))
    if (np.abs(factors) > LARGEST * np.abs(nominal))[nominal[:, 0] != 0].any():
        raise InputError("This is too close to 0 to divide by.", (*key, "divide_by"))
    return np.divide(factors, nominal, out=np.ones_like(factors), where=nominal != 0)


def read_factors(
    whole: Frame, generated: Array, kept: Frame, terms: Array, recipe: Recipe, tally: Tally
) -> dict[str, Array]:
    """The columns of every weight and envelope systematic. `generated` has the weights of `whole`, before any cut."""
    if not (effects := reweightings(recipe)):
        return {}
    columns, nominal = {}, recipe.parametrisation.weight(terms)
    weights = _nominal_weights(kept, generated[np.searchsorted(whole.rows, kept.rows)], nominal, recipe)
    sizes = np.abs(terms).sum(axis=1)
    tally.add("sizes", value=np.array([sizes.sum(), np.abs(nominal).sum()]))
    for effect in effects:
        _require_meaning(effect, recipe)
        factors, name = given_factors(kept, effect), effect.nuisance
        columns[f"given/{name}"] = factors[:, stored_entries(effect)]
        tally.add("yield", name, value=nominal @ factors)
        tally.add("moments", name, value=np.array([sizes @ (factors - 1), sizes**2 @ (factors - 1) ** 2]))
        _tally_members(factors, effect, weights, tally)
        if effect.systematic.cross_section == "fixed":
            tally.add("uncut", name, value=np.append(generated @ given_factors(whole, effect), generated.sum()))
        tally.add("varied", name, value=_varies(factors) or _varies_before_cuts(whole, effect))
    return columns


def _varies(factors: Array) -> bool:
    return bool((factors != 1).any())


def _varies_before_cuts(whole: Frame, effect: Effect) -> bool:
    with suppress(InputError):
        return _varies(given_factors(whole, effect))
    return True


def _require_meaning(effect: Effect, recipe: Recipe) -> None:
    """A stated cross section often has an uncertainty of its own, which the generator's would count again."""
    if effect.systematic.cross_section or not isinstance(recipe.sample.cross_section, float):
        return
    names = {name for text in expressions(effect) for name in names_in(text)}
    if names & {"LHEScaleWeight", "LHEPdfWeight"} or (effect.systematic.envelope and is_from_file(effect)):
        raise InputError(
            "The sample states its cross section, and these variations would change it. Add `cross_section: fixed` "
            "to this systematic to vary only the acceptance and the shapes, or `cross_section: varies`.",
            ("systematics", effect.name),
        )


def _nominal_weights(kept: Frame, generated: Array, nominal: Array, recipe: Recipe) -> dict[str, Array]:
    """The weight and its parts, by how a config would name them: a variation of one may be taken for a factor."""
    sample, found = recipe.sample, {}
    names = sorted(names_in(sample.weight)) if sample.weight else []
    for text in (*names, *sample.scale_factors.values()):
        with suppress(InputError):
            found[text] = kept.numbers(text, ())
    return {sample.weight or "the nominal weight": generated, "the whole weight": nominal} | found


def _tally_members(factors: Array, effect: Effect, weights: dict[str, Array], tally: Tally) -> None:
    envelope, name = effect.systematic.envelope, effect.nuisance
    members = factors[:, envelope.members] if envelope and envelope.members else factors
    middle = members.mean(axis=1)
    # A single side is mirrored, and beyond 2 its image is negative.
    limit = 2 if members.shape[1] == 1 else 4
    tally.add("gross", name, value=int(np.sum((members.max(axis=1) < 0.25) | (members.min(axis=1) > limit))))
    tally.add("spread", name, value=np.array([np.sum((middle - 1) ** 2), np.sum((members - middle[:, None]) ** 2)]))
    for text, weight in weights.items():
        values = np.array([np.ones(len(middle)), middle, weight])
        tally.add("likeness", name, text, value=values @ values.T)
    if envelope and envelope.combine == "hessian":
        steps = members[:, 1:] - members[:, :1] if members.shape[1] % 2 else members - 1
        first, second = steps[:, 0::2], steps[:, 1::2]
        tally.add("pairs", name, value=np.array([np.sum((first + second) ** 2), np.sum((first - second) ** 2)]))


def note_factors(file: EventFile, source: Source, recipe: Recipe, tally: Tally) -> None:
    """The PDF set that a file names, and its sums over all generated events."""
    for effect in reweightings(recipe):
        if (envelope := effect.systematic.envelope) and (ids := pdf_ids(source, envelope.factors)):
            tally.notes[f"pdf/{effect.name}"] = ids if len(ids) == envelope.width else ()
        if effect.systematic.cross_section == "fixed" and isinstance(file, RootFile) and "Runs" in file.trees:
            tally.notes[f"runs/{effect.name}"] = _generated_sums(file.source("Runs"), effect)


def _generated_sums(runs: Source, effect: Effect) -> tuple[float, Array] | None:
    """The sum of weights of all generated events, and that under each variation, if `Runs` records them."""
    stored = {
        name: runs.read(spelt, range(runs.entries))
        for name, branch in {**_MEANS, "genWeight": "genEventSumw"}.items()
        for spelt in (branch, f"{branch}_")
        if spelt in runs.names
    }
    if "genWeight" not in stored:
        return None
    sums = ak.to_numpy(stored.pop("genWeight"))
    means = Arrays(ak.Array({name: values[sums != 0] for name, values in stored.items()}))
    with suppress(InputError), Frame(Chunk(means, range(means.entries), Repairs()), Vocabulary()) as frame:
        return (float(sums.sum()), sums[sums != 0] @ given_factors(frame, effect)) if stored else None
    return None
