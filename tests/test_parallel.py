import os
import signal

import pytest

from hepuq.core._parallel import Pool


def test_a_killed_worker_gives_a_message_and_the_pool_recovers():
    with pytest.raises(OSError, match="fewer --workers"):
        list(Pool(2).map(lambda _: os.kill(os.getpid(), signal.SIGKILL), [0, 1]))
    assert list(Pool(2).map(abs, [-1, -2])) == [1, 2]
