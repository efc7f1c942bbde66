"""`keeper.py COMMAND…` runs a daemon, prints its pid, and kills all it has started once standard input ends.

Input also ends when the test process is killed, so even then nothing keeps running.
"""

import ctypes
import os
import signal
import subprocess
import sys
import time
from contextlib import suppress

import psutil

PR_SET_CHILD_SUBREAPER = 36


def reap(*_):
    with suppress(ChildProcessError):
        while os.waitpid(-1, os.WNOHANG)[0]:
            pass


def main(command):
    # Jobs detach themselves. As their subreaper this process stays their ancestor, and so can find them.
    ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    signal.signal(signal.SIGCHLD, reap)
    daemon = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=sys.stderr, start_new_session=True)
    try:
        print(daemon.pid, flush=True)
        sys.stdin.read(1)
    finally:
        while descendants := psutil.Process().children(recursive=True):
            for process in descendants:
                with suppress(psutil.NoSuchProcess):
                    process.kill()
            time.sleep(0.01)
            reap()


if __name__ == "__main__":
    main(sys.argv[1:])
