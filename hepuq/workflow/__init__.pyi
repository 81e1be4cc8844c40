from ._apply import apply as apply
from ._cluster import opened_executor as opened_executor
from ._compare.race import compare as compare
from ._cutflow import cutflow as cutflow, cutflow_table as cutflow_table
from ._export import export as export
from ._fit import Questions as Questions, fit_workspace as fit_workspace
from ._pipeline import analyse as analyse, needed_columns as needed_columns, run as run
from ._reading import read as read
from ._results import Results as Results, load as load
from ._run import Run as Run
from ._run_folder import opened_run as opened_run
from ._scoring import Scores as Scores
from ._training.examples import request as request
from ._training.fold import FoldTask as FoldTask
from ._training.stage import train as train
from ._uncertainty.stage import fit_chains as fit_chains
