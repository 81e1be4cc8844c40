from hepuq.core import from_json, jsonable
from hepuq.results import Inputs as _Inputs, Settings, is_named as is_named, is_same_file as is_same_file


class Inputs(_Inputs):
    @classmethod
    def found(cls, config, folder, read_by_hooks):  # type: ignore
        return super().found(from_json(Settings, jsonable(config)), folder, read_by_hooks)
