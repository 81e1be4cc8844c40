from ._checks import InputCheck as InputCheck, SelectionCheck as SelectionCheck, SymmetryChecks as SymmetryChecks
from ._information import information as information
from ._layout import KINEMATICS as KINEMATICS, Feature as Feature, Layout as Layout, Map as Map, Slots as Slots
from ._samples import SymmetryTest as SymmetryTest, check_symmetry as check_symmetry
from ._signs import even_p_value as even_p_value, lopsided_p_value as lopsided_p_value
