from ._arrays import (
    Floats as Floats,
    Indices as Indices,
    event_weights as event_weights,
    finite as finite,
    level as level,
)
from ._calibration.error_rates import ErrorRates as ErrorRates, Rate as Rate, error_rates as error_rates
from ._calibration.maps import Calibration as Calibration, Kind as Kind
from ._calibration.matching import matched_ratios as matched_ratios
from ._calibration.reliability import Reliability as Reliability, reliability as reliability
from ._conformal.adapting import DensityRatio as DensityRatio
from ._conformal.coverage import (
    CoveredBin as CoveredBin,
    CoveredGroup as CoveredGroup,
    coverage_profile as coverage_profile,
    require_level as require_level,
)
from ._conformal.cross import CrossConformal as CrossConformal
from ._conformal.intervals import ConformalIntervals as ConformalIntervals, Intervals as Intervals
from ._conformal.refitting import full_conformal as full_conformal, refit_intervals as refit_intervals
from ._conformal.sets import ConformalSets as ConformalSets, Sets as Sets
from ._conformal.slices import MOST_SLICES as MOST_SLICES, Ranges as Ranges
from ._conformal.thresholds import Guarantee as Guarantee
from ._gates.drift import Drift as Drift, DriftReference as DriftReference
from ._gates.even_features import EvenFeatures as EvenFeatures, even_features as even_features
from ._gates.gate import FROM_LOGITS as FROM_LOGITS, Gate as Gate, Novelty as Novelty, auroc as auroc
from ._gates.odin import odin as odin
from ._model.band import linearised_laplace as linearised_laplace, with_band as with_band
from ._model.curvature import (
    check_precision as check_precision,
    noise_variance as noise_variance,
    output_roots as output_roots,
)
from ._model.dataset import Dataset as Dataset, Task as Task
from ._model.dropout import mc_dropout as mc_dropout
from ._model.ensemble import (
    MEMBERS as MEMBERS,
    Recipe as Recipe,
    deep_ensemble as deep_ensemble,
    of_members as of_members,
)
from ._model.kronecker import kronecker_laplace as kronecker_laplace
from ._model.laplace import head_gaussian as head_gaussian, last_layer_laplace as last_layer_laplace
from ._model.linearised import REFIT_EVENTS as REFIT_EVENTS, Linearised as Linearised, linearise as linearise
from ._model.module_draws import HeadDraws as HeadDraws, ModuleDraws as ModuleDraws, WeightDraws as WeightDraws
from ._model.per_fold import (
    FoldPosterior as FoldPosterior,
    ImageFeatures as ImageFeatures,
    NetworkPosteriors as NetworkPosteriors,
    with_one_output as with_one_output,
)
from ._model.performance import (
    Diagnostics as Diagnostics,
    GaussianCoverage as GaussianCoverage,
    HeldOutPredictions as HeldOutPredictions,
    Parts as Parts,
    PartsInBin as PartsInBin,
    scatter as scatter,
)
from ._model.posterior import (
    WeightPosterior as WeightPosterior,
    assemble as assemble,
    check_draws as check_draws,
    check_outputs as check_outputs,
)
from ._model.predictive import Predictive as Predictive
from ._model.shallow_draws import (
    SHALLOW as SHALLOW,
    ShallowDraws as ShallowDraws,
    standardised_images as standardised_images,
    with_image_axis as with_image_axis,
)
from ._model.staged import Frozen as Frozen, batches as batches, staged as staged
from ._model.swag import further_training as further_training, swa as swa, swag as swag
from ._pipeline.coverage_check import CoverageCheck as CoverageCheck
from ._pipeline.fitted import (
    Assessment as Assessment,
    FittedPipeline as FittedPipeline,
    Scored as Scored,
    uniforms as uniforms,
)
from ._pipeline.fitting import LEARNT_WIDTHS as LEARNT_WIDTHS, Pipeline as Pipeline
from ._pipeline.monitor import (
    DriftMonitor as DriftMonitor,
    PeriodDrift as PeriodDrift,
    store_drift_reference as store_drift_reference,
)
from ._pipeline.probes import (
    Detection as Detection,
    GateProbes as GateProbes,
    gated_quadratic_shares as gated_quadratic_shares,
)
from ._pipeline.safeguards import (
    ConformalMethod as ConformalMethod,
    Fallback as Fallback,
    PipelineInputs as PipelineInputs,
    Safeguards as Safeguards,
)
from ._pipeline.slicing import Axis as Axis, affordable_ranges as affordable_ranges
from ._pipeline.validation import (
    CalibrationCheck as CalibrationCheck,
    DecisionCheck as DecisionCheck,
    GateCheck as GateCheck,
    StepInformation as StepInformation,
    Validation as Validation,
    require_few_values as require_few_values,
)
