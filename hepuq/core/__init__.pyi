from ._arrays import (
    as_array as as_array,
    as_floats as as_floats,
    as_number as as_number,
    as_numbers as as_numbers,
    as_vector as as_vector,
    by_name as by_name,
    column_names as column_names,
)
from ._cache import CHECKSUMS as CHECKSUMS, ENTRY as ENTRY, USED as USED, Cache as Cache, Resumable as Resumable
from ._cluster import opened_executor as opened_executor
from ._errors import (
    HepuqWarning as HepuqWarning,
    InputError as InputError,
    Key as Key,
    collected_warnings as collected_warnings,
    one_of as one_of,
    require as require,
    suggest as suggest,
    warn as warn,
)
from ._files import (
    PARTIAL as PARTIAL,
    atomic as atomic,
    checksum as checksum,
    digest as digest,
    dumps as dumps,
    jsonable as jsonable,
    partial_beside as partial_beside,
    read_json as read_json,
    remove as remove,
    write_json as write_json,
)
from ._formats import check_version as check_version
from ._garbage import collect_seldom as collect_seldom
from ._hook_modules import state as state
from ._hooks import Hook as Hook
from ._job_cluster import Cluster as Cluster
from ._machine_code import INDEX as INDEX, Routine as Routine, has_wide_vectors as has_wide_vectors
from ._overwriting import (
    LOCK as LOCK,
    MANIFEST as MANIFEST,
    Destination as Destination,
    Manifest as Manifest,
    claimed as claimed,
    published as published,
)
from ._parallel import Executor as Executor, Pool as Pool, Result as Result, Serial as Serial
from ._progress import WORTH_A_NOTICE as WORTH_A_NOTICE, announce as announce
from ._reads import collected_reads as collected_reads, note_reads as note_reads
from ._records import from_json as from_json, json_schema as json_schema
from ._schema import (
    Names as Names,
    Shorthand as Shorthand,
    Strict as Strict,
    base_folder as base_folder,
    listed as listed,
    shorthand as shorthand,
)
from ._table import CHUNK as CHUNK, Table as Table, TableWriter as TableWriter
from ._weighted import (
    Roc as Roc,
    effective_size as effective_size,
    effective_size_of_sums as effective_size_of_sums,
    lasting_sums as lasting_sums,
    roc as roc,
    weighted_quantiles as weighted_quantiles,
)
