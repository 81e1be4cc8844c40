from hepuq.uncertainty import Safeguards

Chain = Safeguards
