from ._arrays import Floats as Floats, event_weights as event_weights, finite as finite, level as level
from ._calibration import Calibration as Calibration, Kind as Kind
from ._corruptions import corruptions as corruptions
from ._cross import CrossConformal as CrossConformal
from ._curvature import check_precision as check_precision, noise_variance as noise_variance
from ._dataset import Dataset as Dataset
from ._density_ratio import DensityRatio as DensityRatio
from ._drift import DriftReference as DriftReference
from ._dropout import mc_dropout as mc_dropout
from ._ensemble import MEMBERS as MEMBERS, Recipe as Recipe, deep_ensemble as deep_ensemble, of_members as of_members
from ._error_rates import error_rates as error_rates
from ._even_features import EvenFeatures as EvenFeatures, even_features as even_features
from ._fitted import FittedPipeline as FittedPipeline
from ._gate import Gate as Gate
from ._intervals import ConformalIntervals as ConformalIntervals
from ._kronecker import kronecker_laplace as kronecker_laplace
from ._laplace import head_gaussian as head_gaussian, last_layer_laplace as last_layer_laplace
from ._module_draws import HeadDraws as HeadDraws, ModuleDraws as ModuleDraws, WeightDraws as WeightDraws
from ._novelty import FROM_LOGITS as FROM_LOGITS, Novelty as Novelty, auroc as auroc
from ._odin import odin as odin
from ._pipeline import Pipeline as Pipeline
from ._predictive import Predictive as Predictive
from ._refitting import full_conformal as full_conformal, refit_intervals as refit_intervals
from ._reliability import reliability as reliability
from ._scored import Scored as Scored, uniforms as uniforms
from ._sets import ConformalSets as ConformalSets
from ._shallow_draws import (
    ShallowDraws as ShallowDraws,
    logistic as logistic,
    standardised_images as standardised_images,
    with_image_axis as with_image_axis,
)
from ._staged import Frozen as Frozen, batches as batches, staged as staged
from ._swag import SETTINGS as SETTINGS, swa as swa, swag as swag
from ._weight_posterior import (
    WeightPosterior as WeightPosterior,
    assemble as assemble,
    check_draws as check_draws,
    check_outputs as check_outputs,
)
from ._weights import average as average, merge_cells as merge_cells, quantile_edges as quantile_edges
