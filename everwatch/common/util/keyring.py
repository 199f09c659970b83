"""Encrypts stored secrets with AES-256-GCM, each bound to its name."""

import base64
import hashlib
import os
import re
from collections.abc import Iterable
from typing import Any

from pydantic import SecretStr

from everwatch.common.util.errors import EverwatchError

VARIABLE = "EVERWATCH_ENCRYPTION_KEYS"
_KEY = re.compile(r"[A-Za-z0-9_-]{43}=?")
_NONCE = 12


class Unreadable(EverwatchError):
    """A stored secret cannot be decrypted with these keys."""


def new_key() -> str:
    return base64.urlsafe_b64encode(os.urandom(32)).decode()


def check_key(key: SecretStr) -> SecretStr:
    if not _KEY.fullmatch(key.get_secret_value()):
        raise ValueError("each key is 32 bytes in URL-safe base64")
    return key


class Keyring:
    """The first key encrypts, and any decrypts."""

    def __init__(self, keys: Iterable[SecretStr]) -> None:
        raw = (base64.urlsafe_b64decode(key.get_secret_value() + "==") for key in keys)
        self._keys = {hashlib.sha256(b"key id" + key).hexdigest()[:12]: key for key in raw}
        self.ids = list(self._keys)

    def _cipher(self, key_id: str) -> Any:
        # A process that meets no stored secret is spared the library's memory.
        from cryptography.hazmat.primitives.ciphers.aead import AESGCM

        return AESGCM(self._keys[key_id])

    def encrypt(self, name: str, value: str) -> tuple[str, bytes]:
        """The id of the key, and the ciphertext."""
        nonce, key_id = os.urandom(_NONCE), self.ids[0]
        return key_id, nonce + self._cipher(key_id).encrypt(nonce, value.encode(), name.encode())

    def decrypt(self, name: str, key_id: str, data: bytes) -> str:
        from cryptography.exceptions import InvalidTag

        if key_id not in self._keys:
            raise Unreadable(f"the secret {name!r} needs the key {key_id}, which {VARIABLE} lacks")
        try:
            value: bytes = self._cipher(key_id).decrypt(data[:_NONCE], data[_NONCE:], name.encode())
        except (InvalidTag, ValueError):
            raise Unreadable(f"the stored secret {name!r} is damaged; set it again") from None
        return value.decode()
