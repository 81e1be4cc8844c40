from ._binned import (
    Axis as Axis,
    Distribution as Distribution,
    FitTemplates as FitTemplates,
    StackedHistogram as StackedHistogram,
)
from ._binning import (
    GATED as GATED,
    LEFT_OUT as LEFT_OUT,
    ZERO as ZERO,
    Binning as Binning,
    Floats as Floats,
    display_edges as display_edges,
    quantile_edges as quantile_edges,
    well_populated as well_populated,
)
from ._envelopes import with_components as with_components
from ._filling import (
    Filled as Filled,
    Weigh as Weigh,
    all_terms as all_terms,
    fill as fill,
    histogram as histogram,
    standard_model as standard_model,
)
from ._invariance import ScoredSelection as ScoredSelection
from ._mirroring import (
    FALSE_ALARM as FALSE_ALARM,
    FELT as FELT,
    asymmetric_systematics as asymmetric_systematics,
    monomial_signs as monomial_signs,
    symmetrised as symmetrised,
    symmetry_p_value as symmetry_p_value,
)
from ._parity import MIRRORS as MIRRORS, check_parity as check_parity
from ._region import RegionEvents as RegionEvents
