from ._checks import (
    coverage_failures as coverage_failures,
    interval_failures as interval_failures,
    noise_failure as noise_failure,
    quadratic_share as quadratic_share,
    rests_on_noise as rests_on_noise,
)
from ._coverage import studies as studies
from ._details import Region as Region, Term as Term, correlation as correlation, regions as regions, yields as yields
from ._options import Inference as Inference
from ._posterior import (
    asymmetry_record as asymmetry_record,
    credible_intervals as credible_intervals,
    posterior_record as posterior_record,
    workspace_posterior as workspace_posterior,
)
from ._problem import TERMS as TERMS, Problem as Problem
from ._records import (
    Record as Record,
    coverage_records as coverage_records,
    interval_records as interval_records,
    matching as matching,
    scan_record as scan_record,
    verdict_records as verdict_records,
)
from ._workspace_verdict import FUNDAMENTAL as FUNDAMENTAL, judged as judged
