from analyses.studies.ttbar_coverage import *  # noqa: F403
