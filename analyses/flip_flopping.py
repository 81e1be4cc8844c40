from analyses.studies.flip_flopping import *  # noqa: F403
