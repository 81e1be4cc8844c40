"""Networks with exact symmetries, their losses, the trainer, and saving and loading."""

from hepuq.models._architecture import Architecture
from hepuq.models._equivariance import assert_equivariant
from hepuq.models._examples import Examples
from hepuq.models._losses import CrossEntropy, Pinball, SquaredError
from hepuq.models._network import Network
from hepuq.models._penalties import Monotonic
from hepuq.models._settings import Training
from hepuq.models._storage import load, save
from hepuq.models._trainer import fit

__all__ = [
    "Architecture",
    "CrossEntropy",
    "Examples",
    "Monotonic",
    "Network",
    "Pinball",
    "SquaredError",
    "Training",
    "assert_equivariant",
    "fit",
    "load",
    "save",
]
