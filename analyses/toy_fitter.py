from analyses.studies.toy_fitter import *  # noqa: F403
