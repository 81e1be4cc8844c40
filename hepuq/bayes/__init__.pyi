from ._belief import Array as Array, Belief as Belief, Estimate as Estimate
from ._conjugate import Beta as Beta, Gamma as Gamma
from ._convergence import (
    Convergence as Convergence,
    DetailedConvergence as DetailedConvergence,
    require_sampler as require_sampler,
)
from ._decisions import (
    Decision as Decision,
    bayes_rule as bayes_rule,
    combine as combine,
    decide as decide,
    expected_utility as expected_utility,
    shift_prior as shift_prior,
)
from ._density import Density as Density, Mode as Mode
from ._graph_variables import Variables as Variables, agrum as agrum
from ._graphs import BayesianNetwork as BayesianNetwork, Category as Category, MarkovField as MarkovField
from ._hierarchical import (
    HierarchicalEfficiency as HierarchicalEfficiency,
    PeriodEfficiency as PeriodEfficiency,
    hierarchical_efficiency as hierarchical_efficiency,
    period_efficiencies as period_efficiencies,
)
from ._influence import Strategy as Strategy, solve_influence_diagram as solve_influence_diagram
from ._jumps import Jumps as Jumps
from ._marginal import Prior as Prior
from ._neural import hmc as hmc, variational as variational
from ._posterior import (
    CredibleInterval as CredibleInterval,
    Posterior as Posterior,
    credible_covers as credible_covers,
    markov_chain as markov_chain,
    posterior as posterior,
)
from ._posterior_checks import (
    LaplaceCheck as LaplaceCheck,
    PredictiveCheck as PredictiveCheck,
    PriorInterval as PriorInterval,
    PriorVariation as PriorVariation,
    laplace_check as laplace_check,
    predictive_check as predictive_check,
    prior_sensitivity as prior_sensitivity,
)
from ._relevance import Relevance as Relevance, input_relevance as input_relevance
from ._shallow import shallow_network as shallow_network
from ._working_point import (
    UTILITIES as UTILITIES,
    CutCheck as CutCheck,
    Utility as Utility,
    WorkingPoint as WorkingPoint,
    check_cut as check_cut,
    negative_cost as negative_cost,
    working_point as working_point,
)
