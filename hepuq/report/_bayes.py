"""The report's section on posteriors: credible intervals beside Feldman-Cousins ones, and the checks of each."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import Any

from hepuq.inference import Record, matching
from hepuq.plots import TERMS, _bayes as plots, coverage, percent
from hepuq.report._blocks import Block, Grid, Plot, Section, Text
from hepuq.report._intervals import segments_text

PROBLEM = ("observable", "parameter", "terms", "others")
METHODS = {"nuts": "NUTS", "laplace": "Laplace"}


def section(results: Mapping[str, Any]) -> Section | None:
    if not (posteriors := (results.get("bayes") or {}).get("posteriors")):
        return None
    blocks: list[Block] = [
        Text(
            "A credible interval holds the coupling with the stated probability, given its prior. It comes from the "
            "same likelihood as the Feldman-Cousins interval, with the nuisances integrated out instead of profiled, "
            "and makes no promise of coverage."
        ),
        _side_by_side(results),
        *_undercoverage(results),
    ]
    shown = [record for record in posteriors if record["marginalisation"] == "nuts"] or posteriors[:1]
    for record in shown:
        labels = {key: record[key] for key in ("observable", "terms", "others", "data")}
        names = [marginal["parameter"] for marginal in record["marginals"]]
        intervals = [each for each in matching(results["intervals"], **labels) if each["parameter"] in names]
        if record["valid"] and matching(intervals, method="bayesian", valid=False):
            subject = f"The posterior on {' and '.join(names)} from {record['observable']}"
            blocks.append(Text(f"{subject} is not shown, since its credible interval is not valid.", "warning"))
        else:
            blocks += posterior_blocks(record, matching(intervals, method="feldman_cousins"))
    return Section("Credible intervals", [*blocks, *_coverage_plots(results["coverage"], shown[0]["observable"])])


def posterior_blocks(record: Record, confidence: Sequence[Record] = ()) -> Iterator[Block]:
    """One posterior with its checks. `confidence` holds the Feldman-Cousins intervals to draw beside it."""
    names = [marginal["parameter"] for marginal in record["marginals"]]
    source = " ".join(filter(None, map(record.get, ("observable", "terms", "data"))))
    name = " ".join([source, *names])
    yield _diagnosis(record, " and ".join(names))
    if not record["valid"]:
        return
    for marginal in record["marginals"]:
        parameter = marginal["parameter"]
        own = [each for each in confidence if each.get("parameter", parameter) == parameter and each["valid"]]
        caption = f"The posterior on {parameter}. {_modes(marginal)}{_sensitivity(marginal, max(record['cls']))}"
        yield Plot(
            f"posterior {source} {parameter}" + " joint" * (len(names) > 1),
            caption,
            partial(plots.posterior, record, marginal, own),
        )
    if record["marginalisation"] != "nuts":
        return
    if len(record["corner"]) > 1:
        caption = "Draws of the couplings, and of the nuisances that are most correlated with them."
        yield Plot(f"corner {name}", caption, partial(plots.corner, record))
    p_value = record["predictive"]["p_value"]
    caption = f"Posterior-predictive check: {p_value:.1%} of the replicas fit worse than the data."
    if p_value > 0.95 and record.get("data") in ("expected", "injected"):
        caption += " Pseudo-data without fluctuations always fit this well."
    yield Plot(f"predictive {name}", caption, partial(plots.predictive, record))


def _side_by_side(results: Mapping[str, Any]) -> Grid:
    rows = []
    for credible in matching(results["intervals"], method="bayesian"):
        problem = {key: credible[key] for key in (*PROBLEM, "cl")}
        (confidence,) = matching(results["intervals"], method="feldman_cousins", data=credible["data"], **problem)
        parameter = credible["parameter"] + " (other free)" * (credible["others"] == "profiled")
        row = [credible["observable"], parameter, credible["data"], TERMS[credible["terms"]], percent(credible["cl"])]
        for interval in (confidence, credible):
            points = matching(results["coverage"], method=interval["method"], **problem)
            note = ", cut by the prior" if interval.get("at_prior_edge") else ""
            row += [segments_text(interval) + note if interval["valid"] else "not valid", _range_of(points)]
        rows.append([*row, METHODS[credible["marginalisation"]]])
    return Grid(
        "Coverage runs from the lowest to the highest true point, for the same pseudo-experiments. For the credible "
        "interval it is measured with Laplace's method for the nuisances.",
        [
            "Observable",
            "Parameter",
            "Data",
            "Terms",
            "Level",
            "Feldman-Cousins",
            "Coverage",
            "Credible",
            "Coverage",
            "By",
        ],
        rows,
    )


def _range_of(points: Sequence[Record]) -> str | None:
    fractions = [point["covered"] / point["trials"] for point in points]
    return f"{min(fractions):.1%} – {max(fractions):.1%}" if points else None


def _undercoverage(results: Mapping[str, Any]) -> Iterator[Text]:
    verdicts = matching(results["verdicts"], method="bayesian")
    for verdict in matching(verdicts, passed=False):
        worst = verdict["worst"]
        yield Text(
            f"The credible interval on {verdict['parameter']} from {verdict['observable']} ({TERMS[verdict['terms']]}) "
            f"undercovers on the {verdict['source']}: {worst['covered'] / worst['trials']:.1%} for "
            f"{percent(worst['cl'])} at {worst['true_value']:g}. Do not read it as a confidence interval.",
            "warning",
        )
    if verdicts and all(verdict["passed"] for verdict in verdicts):
        yield Text("No credible interval covers less than its level by more than chance explains.", "good")


def _diagnosis(record: Record, subject: str) -> Text:
    text = f"The nuisances of the posterior on {subject} were integrated by Laplace's method, without sampling."
    if convergence := record.get("convergence"):
        rhat = "infinite" if convergence["rhat"] is None else f"{convergence['rhat']:.3f}"
        text = (
            f"NUTS on {subject}: {record['draws']:,} draws, largest R-hat {rhat}, smallest effective sample size "
            f"{convergence['ess']:,.0f}, {convergence['divergences']} divergences (the limits are 1.01 and 400 for a "
            "coupling, and 1.05 and 100 for a nuisance). Laplace's method "
            f"{'agrees' if record['laplace']['agrees'] else 'does not agree'}: the distribution functions differ by "
            f"at most {record['laplace']['difference']:.2g}."
        )
    if not record["valid"]:
        return Text(f"{text} This posterior is not valid: {'; '.join(record['problems'])}.", "warning")
    return Text(text, "plain" if record.get("laplace", {"agrees": True})["agrees"] else "warning")


def _modes(marginal: Record) -> str:
    modes = [f"{mode['probability']:.1%} around {mode['position']:.3g}" for mode in marginal["modes"]]
    return f"It has {len(modes)} modes: {', '.join(modes)}. " if len(modes) > 1 else ""


def _sensitivity(marginal: Record, cl: float) -> str:
    shifts = [f"{each['shift']:.0%} for {each['prior']}" for each in marginal["sensitivity"][1:] if each["valid"]]
    if not shifts:
        return ""
    return f"Other priors move an end of the {percent(cl)} interval by this share of its length: {'; '.join(shifts)}."


def _coverage_plots(points: Sequence[Record], observable: str) -> Iterator[Plot]:
    credible = matching(points, method="bayesian", observable=observable)
    for parameter, others in dict.fromkeys((point["parameter"], point["others"]) for point in credible):
        own = matching(points, observable=observable, parameter=parameter, others=others)
        compared = [point for point in own if point["method"] in ("feldman_cousins", "bayesian")]
        columns = {f"{observable}, {label}": matching(compared, terms=terms) for terms, label in TERMS.items()}
        yield Plot(
            f"credible coverage {observable} {parameter}" + " profiled" * (others == "profiled"),
            f"Coverage of both intervals on {parameter}, for the same pseudo-experiments.",
            partial(coverage, {title: column for title, column in columns.items() if column}, parameter),
        )
