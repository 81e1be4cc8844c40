from ._bayes import (
    AsymmetryRecord as AsymmetryRecord,
    BayesRecord as BayesRecord,
    DensityCurve as DensityCurve,
    DensitySurface as DensitySurface,
    EfficiencyRecord as EfficiencyRecord,
    GraphRecord as GraphRecord,
    MarginalRecord as MarginalRecord,
    PosteriorRecord as PosteriorRecord,
    UtilityCurve as UtilityCurve,
    WorkingPointRecord as WorkingPointRecord,
)
from ._inference import (
    Answers as Answers,
    CoverageRecord as CoverageRecord,
    IntervalRecord as IntervalRecord,
    matching as matching,
)
from ._likelihood import CouplingRecord as CouplingRecord, LikelihoodRecord as LikelihoodRecord
from ._networks import CompareRecord as CompareRecord, NetworkRecord as NetworkRecord
from ._run import RunRecord as RunRecord
from ._stored import FORMAT_VERSION as FORMAT_VERSION, read_results as read_results, stored_results as stored_results
from ._verdict import (
    Failure as Failure,
    Record as Record,
    failed_answers as failed_answers,
    failure as failure,
    failures_of as failures_of,
    judge as judge,
    judged as judged,
    require_valid as require_valid,
)
