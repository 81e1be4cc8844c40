from hepuq.models import BACKBONE, Trained, one_thread, primary_of  # noqa: F401
