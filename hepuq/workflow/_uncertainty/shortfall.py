from hepuq.uncertainty import require_level as require_level
