"""Run a user's code in a fresh Python subprocess.

The calling process may have imported an older version of the user's module, as in a notebook, and the code may crash
its process. `multiprocessing` is unsuitable, because it either inherits that module or runs the user's script again.
"""

import os
import pickle
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import Any

from sensorimotor.store.failures import make_picklable_error
from sensorimotor_actors.errors import MAX_WORKER_RESTARTS, create_worker_crash_error

BOOTSTRAP_SCRIPT = """
import pickle, sys
sys.path[:] = pickle.load(sys.stdin.buffer)
from sensorimotor.store.isolation import serve_requests
serve_requests()
"""


def map_in_subprocess(function: Callable[[Any], Any], items: Sequence[Any]) -> Iterator[Any]:
    """Yield `function(item)` for each of `items` in order. The subprocess is restarted if it crashes."""
    completed_count = 0
    crash_count = 0
    command = [sys.executable, "-P", "-c", BOOTSTRAP_SCRIPT]
    while completed_count < len(items):
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, process_group=0) as process:
            assert process.stdin and process.stdout
            try:
                pickle.dump(sys.path, process.stdin)
                for item in items[completed_count:]:
                    pickle.dump((function, item), process.stdin)
                    process.stdin.flush()
                    result, error = pickle.load(process.stdout)
                    if error:
                        raise error
                    completed_count += 1
                    crash_count = 0
                    yield result
            except EOFError, BrokenPipeError:
                crash_count += 1
                if crash_count > MAX_WORKER_RESTARTS:
                    raise create_worker_crash_error(items[completed_count], f"exit status {process.wait()}") from None
            finally:
                process.kill()


def serve_requests() -> None:
    """Answer pickled (function, item) requests on standard input until it closes. This runs in the subprocess.

    The original standard output carries the responses, so whatever the user's code prints there is discarded.
    """
    threading.Thread(target=_exit_when_orphaned, args=[os.getppid()], daemon=True).start()
    with os.fdopen(os.dup(1), "wb") as response_pipe, suppress(EOFError, BrokenPipeError):
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
        while True:
            function, item = pickle.load(sys.stdin.buffer)
            response: tuple[Any, Exception | None]
            try:
                response = function(item), None
            except Exception as error:
                response = None, make_picklable_error(error)
            pickle.dump(response, response_pipe)
            response_pipe.flush()


def _exit_when_orphaned(parent_pid: int) -> None:
    """Exit this process once `parent_pid` has been killed, instead of finishing work that may take hours."""
    while os.getppid() == parent_pid:
        time.sleep(1)
    os._exit(1)
