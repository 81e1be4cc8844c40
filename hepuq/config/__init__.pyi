from ._analysis import Config as Config
from ._bayes import (
    PROCESS as PROCESS,
    Bayes as Bayes,
    Costs as Costs,
    CouplingPrior as CouplingPrior,
    Efficiency as Efficiency,
    Graph as Graph,
    GraphVariable as GraphVariable,
    WorkingPoint as WorkingPoint,
)
from ._loading import (
    ConfigSource as ConfigSource,
    load_config as load_config,
    opened_config as opened_config,
    validated as validated,
)
from ._model_uncertainty import ModelUncertainty as ModelUncertainty
from ._observable import Observable as Observable
from ._sizes import check_sizes as check_sizes
from ._uncertainty import HELD_OUT_SHARE as HELD_OUT_SHARE, ConformalOptions as ConformalOptions
