"""A known load: 200 MiB that three forked workers share, 20 MiB more in each, and 1.5 s of CPU in each.

It also fills the page cache. It prints its own count of processor time, and ends on SIGTERM.
"""

import os
import signal
import time

MEMORY = (200 + 3 * 20) << 20


def work(ready):
    own = b"y" * (20 << 20)
    # A pod is also charged a tenth of a second for each look into it, which must stay a small share.
    while time.process_time() < 1.5:
        pass
    os.write(ready, own[:1])
    signal.pause()


def main():
    with open("cached", "wb") as file:
        for _ in range(100):
            file.write(bytes(1 << 20))
    shared = b"x" * (200 << 20)
    readable, writable = os.pipe()
    workers = [os.fork() or work(writable) for _ in range(3)]
    for _ in workers:
        os.read(readable, 1)
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
    print("ready", len(shared), flush=True)
    signal.sigwait([signal.SIGTERM])
    for worker in workers:
        os.kill(worker, signal.SIGKILL)
        os.waitpid(worker, 0)
    print("spent", sum(os.times()[:4]), flush=True)


if __name__ == "__main__":
    main()
