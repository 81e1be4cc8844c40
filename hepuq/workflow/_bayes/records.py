# BRIDGE
from hepuq.core import jsonable
from hepuq.inference import workspace_posterior as _typed


def workspace_posterior(*arguments, **options):
    record, intervals = jsonable(_typed(*arguments, **options))
    return record | {"intervals": intervals}
