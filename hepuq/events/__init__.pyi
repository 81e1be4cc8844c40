from ._arrays import evaluate as evaluate
from ._conventions import run_branch as run_branch
from ._declarations.dataset import EventsConfig as EventsConfig
from ._declarations.names import named_samples as named_samples
from ._declarations.objects import Expression as Expression
from ._declarations.sample import Sample as Sample
from ._eft import EftBasis as EftBasis
from ._folds import (
    HELD_OUT as HELD_OUT,
    ROLES as ROLES,
    PerFold as PerFold,
    Role as Role,
    Splits as Splits,
    half_of as half_of,
    role_index as role_index,
)
from ._formats.files import is_remote as is_remote, open_events as open_events
from ._formats.lhe import Lhe as Lhe
from ._formats.source import Share as Share, Source as Source
from ._hash import HASH_VERSION as HASH_VERSION
from ._inspect.description import describe as describe, starter_config as starter_config
from ._reading.images import (
    Image as Image,
    Mismatch as Mismatch,
    first_events as first_events,
    mismatch as mismatch,
    per_event as per_event,
    reversing as reversing,
    stored_in_selection as stored_in_selection,
)
from ._reading.layout import find_layout as find_layout
from ._reading.piece import probed_maps as probed_maps
from ._reading.read import (
    check_simulation as check_simulation,
    in_reading_order as in_reading_order,
    read_samples as read_samples,
    simulated_apart as simulated_apart,
)
from ._reading.recipe import Recipe as Recipe, blind_regions as blind_regions
from ._reading.sample import ReadSample as ReadSample, is_probed as is_probed, planned_pieces as planned_pieces
from ._reading.single_file import read_file as read_file
from ._reading.statements import check_parities as check_parities, check_samples as check_samples
from ._reading.summary import summarise as summarise
from ._reading.units import check_units_agree as check_units_agree
from ._reading.varied_sample import stored_variations as stored_variations, varied_tables as varied_tables
from ._sample import (
    EventSample as EventSample,
    Inputs as Inputs,
    Request as Request,
    SelectedEvents as SelectedEvents,
    Variation as Variation,
    Wanted as Wanted,
)
from ._scores import Columns as Columns, Scores as Scores
from ._vocabulary import blamed as blamed
