from hepuq.core import Destination as Destination
