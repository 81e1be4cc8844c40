from analyses.studies.random_workspaces import *  # noqa: F403
