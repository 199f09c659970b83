"""Certificates that pass the strict checks of Python 3.13."""

import subprocess

_NEW = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes"


def _make(folder, name, *extensions, signer=None):
    command = f"{_NEW} -subj /CN={name} -keyout {name}.key -out {name}.pem".split()
    command += ["-CA", f"{signer}.pem", "-CAkey", f"{signer}.key"] if signer else []
    command += [word for each in extensions for word in ("-addext", each)]
    subprocess.run(command, cwd=folder, check=True, capture_output=True)


def issue(folder):
    """Write `ca.pem`, `server.pem` and `server.key` for 127.0.0.1, and a stranger's `other.pem`."""
    for authority in ("ca", "other"):
        _make(folder, authority, "keyUsage=critical,keyCertSign,cRLSign")
    uses = "basicConstraints=critical,CA:FALSE", "keyUsage=critical,digitalSignature"
    _make(folder, "server", "subjectAltName=IP:127.0.0.1", *uses, signer="ca")
