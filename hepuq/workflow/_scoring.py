from hepuq.events import Scores as EventScores
from hepuq.workflow._scorer import score  # noqa: F401

Scores = EventScores
