from hepuq.core import from_json, jsonable
from hepuq.results import Inputs as _Inputs, Settings


class Inputs(_Inputs):
    @classmethod
    def found(cls, config, folder, read_by_hooks):  # type: ignore
        return super().found(from_json(Settings, jsonable(config)), folder, read_by_hooks)
