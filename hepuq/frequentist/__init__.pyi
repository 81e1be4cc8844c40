from ._asymmetries import detector_asymmetries as detector_asymmetries
from ._asymptotic_limits import CLs as CLs, Limit as Limit, Significance as Significance
from ._bias import BiasStudy as BiasStudy, bias_study as bias_study
from ._binomial import (
    Interval as Interval,
    SignTest as SignTest,
    check_cl as check_cl,
    clopper_pearson as clopper_pearson,
    sign_test as sign_test,
    wald as wald,
    weighted_clopper_pearson as weighted_clopper_pearson,
    wilson as wilson,
)
from ._compatibility import Compatibility as Compatibility, Split as Split, compatibility as compatibility
from ._compiled import compiled_descent as compiled_descent, compiled_gradient as compiled_gradient
from ._components import extreme_components as extreme_components, principal_components as principal_components
from ._contours import (
    Contours as Contours,
    confidence_contours as confidence_contours,
    contour_coverage as contour_coverage,
)
from ._coverage import (
    CoveragePoint as CoveragePoint,
    Covers as Covers,
    Verdict as Verdict,
    coverage_study as coverage_study,
    coverage_verdict as coverage_verdict,
)
from ._diagnostics import (
    Breakdown as Breakdown,
    Diagnostics as Diagnostics,
    Estimate as Estimate,
    Impact as Impact,
    arcs as arcs,
    breakdown as breakdown,
    constraints as constraints,
    diagnose as diagnose,
    impacts as impacts,
    short_way as short_way,
    with_room as with_room,
    yield_errors as yield_errors,
)
from ._duration import study_seconds as study_seconds
from ._eft import Terms as Terms, eft_likelihood as eft_likelihood, eft_model as eft_model
from ._few_events import MANY_EVENTS as MANY_EVENTS
from ._fit import Fit as Fit, fit as fit, fit_many as fit_many, solve as solve
from ._goodness import (
    POOR_FIT as POOR_FIT,
    GoodnessOfFit as GoodnessOfFit,
    goodness_of_fit as goodness_of_fit,
    poor_fit as poor_fit,
)
from ._granularity import (
    LARGEST_DOUBT as LARGEST_DOUBT,
    Granularity as Granularity,
    simulation_doubt as simulation_doubt,
)
from ._intervals import FeldmanCousins as FeldmanCousins, ToyBelt as ToyBelt, feldman_cousins as feldman_cousins
from ._likelihood import Likelihood as Likelihood, Nuisance as Nuisance
from ._limits import cls_test as cls_test, discovery_significance as discovery_significance, upper_limit as upper_limit
from ._linearised import inverse as inverse
from ._minuit import minuit_fit as minuit_fit, positive_start as positive_start
from ._model import Model as Model
from ._nested import (
    MAX_NESTED_CL as MAX_NESTED_CL,
    feldman_cousins_covers as feldman_cousins_covers,
    wilks_covers as wilks_covers,
)
from ._neyman import (
    Belt as Belt,
    BeltInterval as BeltInterval,
    exact_coverage as exact_coverage,
    neyman_belt as neyman_belt,
)
from ._patches import digest as digest
from ._patchset import Patchset as Patchset, SignalPoint as SignalPoint, read_patchset as read_patchset
from ._profile import (
    ConfidenceSet as ConfidenceSet,
    Profile as Profile,
    Scan as Scan,
    chi_squared as chi_squared,
    profile as profile,
    wilks as wilks,
)
from ._simulation import Simulation as Simulation
from ._specification import (
    BinScale as BinScale,
    Data as Data,
    Factor as Factor,
    Floats as Floats,
    Noise as Noise,
    NormalConstraint as NormalConstraint,
    Parameter as Parameter,
    PoissonConstraint as PoissonConstraint,
    Rate as Rate,
    Sample as Sample,
    Scale as Scale,
    Shape as Shape,
)
from ._starts import quartic as quartic
from ._strength import check_strength as check_strength
from ._templates import Channel as Channel, Template as Template, null_asymmetry as null_asymmetry, summed as summed
from ._toys import (
    HypothesisTest as HypothesisTest,
    Statistic as Statistic,
    Toys as Toys,
    generator as generator,
    hypothesis_test as hypothesis_test,
    run_toys as run_toys,
)
from ._unified import (
    PoissonInterval as PoissonInterval,
    feldman_cousins_gaussian as feldman_cousins_gaussian,
    feldman_cousins_poisson as feldman_cousins_poisson,
)
from ._workspace import TIE_SAMPLES as TIE_SAMPLES, Workspace as Workspace, read_workspace as read_workspace
from ._yields import RegionYields as RegionYields, region_yields as region_yields
