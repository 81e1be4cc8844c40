from ._column import (
    ABSENT as ABSENT,
    REJECTED as REJECTED,
    STORED as STORED,
    UNDEFINED as UNDEFINED,
    Array as Array,
    Column as Column,
    Lists as Lists,
    align as align,
    common_lists as common_lists,
    constant as constant,
    derived as derived,
    flag as flag,
    from_awkward as from_awkward,
    to_awkward as to_awkward,
    worst as worst,
)
from ._evaluate import (
    Scope as Scope,
    dotted_name as dotted_name,
    evaluate as evaluate,
    evaluate_tree as evaluate_tree,
    filtered as filtered,
    names_in as names_in,
)
from ._functions import FUNCTIONS as FUNCTIONS, Function as Function, find_function as find_function
from ._objects import (
    CARTESIAN as CARTESIAN,
    Group as Group,
    Objects as Objects,
    Value as Value,
    as_list as as_list,
    join as join,
    merge as merge,
    sort_by_pt as sort_by_pt,
)
from ._operators import column as column, integers as integers, logic as logic, objects as objects, trial as trial
from ._syntax import Node as Node, parse as parse
