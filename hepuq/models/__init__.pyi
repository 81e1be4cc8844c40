from ._architecture import (
    IMPOSED as IMPOSED,
    Architecture as Architecture,
    FeatureSet as FeatureSet,
    Symmetry as Symmetry,
)
from ._backbones import perceptron as perceptron
from ._batches import Batch as Batch
from ._divergence import (
    NEGATIVE_REGION as NEGATIVE_REGION,
    DivergenceError as DivergenceError,
    flees_negative_weight as flees_negative_weight,
)
from ._equivariance import assert_equivariant as assert_equivariant
from ._examples import Examples as Examples
from ._importance import permutation_importance as permutation_importance
from ._losses import CrossEntropy as CrossEntropy, Loss as Loss, Pinball as Pinball, SquaredError as SquaredError
from ._network import Network as Network
from ._penalties import Monotonic as Monotonic, Penalty as Penalty
from ._settings import Check as Check, History as History, Training as Training
from ._storage import load as load, save as save
from ._trainer import fit as fit
