"""On a Python's path, this takes away what macOS or Windows lacks, before anything else runs."""

import asyncio
import ctypes
import os
import signal
import socket
import sys
import sysconfig
import time

# Its table is found by the platform's name.
sysconfig.get_config_vars()
# Under a real name, the standard library would import that system's own modules.
sys.platform = "laptop"

for name in ("fcntl", "grp", "pty", "pwd", "resource", "termios", "tty", "uvloop"):
    sys.modules[name] = None

MISSING = {
    os: "fork register_at_fork killpg setsid getpgid geteuid getuid pidfd_open pread openpty "
    "posix_spawn posix_spawnp sched_getaffinity O_ASYNC O_NOCTTY O_NONBLOCK",
    signal: "SIGKILL SIGHUP SIGSTOP SIGCONT SIGALRM SIGRTMIN pthread_sigmask setitimer alarm",
    socket: "MSG_DONTWAIT",
    time: "CLOCK_BOOTTIME clock_gettime",
}
for module, names in MISSING.items():
    for name in names.split():
        vars(module).pop(name, None)
del asyncio.SelectorEventLoop.add_signal_handler


def _refuse(event, arguments):
    """pidfd and POSIX timers are reached through ctypes. No handler may swallow the refusal."""
    reads = event in ("open", "os.listdir", "os.scandir") and str(arguments[0]).startswith("/proc")
    if reads or event == "ctypes.dlopen":
        print(f"only Linux has {event}{arguments}", file=sys.stderr, flush=True)
        os._exit(70)


assert ctypes.pythonapi, "loaded before the hook, as on any system"
sys.addaudithook(_refuse)
