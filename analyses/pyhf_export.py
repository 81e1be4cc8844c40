from analyses.studies.pyhf_export import *  # noqa: F403
