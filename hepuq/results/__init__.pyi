from ._run import RunRecord as RunRecord
from ._stored import FORMAT_VERSION as FORMAT_VERSION, read_results as read_results, stored_results as stored_results
from ._verdict import (
    Record as Record,
    failed_answers as failed_answers,
    failure as failure,
    failures_of as failures_of,
    judge as judge,
    require_valid as require_valid,
)
