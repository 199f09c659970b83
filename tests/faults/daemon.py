"""A program that daemonises and then keeps a run's journal itself, until it is killed.

It imports nothing of ours, because the random mix starts it hundreds of times.
"""

import json
import os
import sys
import time


def main(path, every, identity):
    journal, run = os.open(path, os.O_WRONLY | os.O_APPEND), os.urandom(8).hex()
    line = {"event": "start", "pid": os.getpid(), **json.loads(identity)}
    while True:
        os.write(journal, f"{json.dumps(line | {'run': run, 'time': time.monotonic()})}\n".encode())
        line = {"event": "tick"}
        time.sleep(float(every))


if __name__ == "__main__" and os.fork() == 0:
    os.setsid()
    if os.fork() == 0:
        main(*sys.argv[1:])
