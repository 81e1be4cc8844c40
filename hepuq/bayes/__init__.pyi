from ._belief import Array as Array, Belief as Belief
from ._conjugate import Beta as Beta, Gamma as Gamma
from ._coordinates import Coordinates as Coordinates
from ._decisions import (
    bayes_rule as bayes_rule,
    combine as combine,
    decide as decide,
    expected_utility as expected_utility,
    shift_prior as shift_prior,
)
from ._density import Density as Density, volumes as volumes
from ._graph_variables import Variables as Variables, agrum as agrum
from ._graphs import BayesianNetwork as BayesianNetwork, MarkovField as MarkovField
from ._hierarchical import hierarchical_efficiency as hierarchical_efficiency, partly_pooled as partly_pooled
from ._influence import solve_influence_diagram as solve_influence_diagram
from ._jumps import Jumps as Jumps
from ._marginal import Target as Target, laplace as laplace
from ._neural import hmc as hmc, variational as variational
from ._nuts import ChainTask as ChainTask, run_chain as run_chain
from ._posterior import Posterior as Posterior, credible_covers as credible_covers, posterior as posterior
from ._posterior_checks import predictive_check as predictive_check, prior_sensitivity as prior_sensitivity
from ._prior import Prior as Prior
from ._relevance import input_relevance as input_relevance
from ._shallow import shallow_network as shallow_network
from ._working_point import UTILITIES as UTILITIES, Utility as Utility, working_point as working_point
