"""An item with a credential is shown masked. This finds the items that such a text stands for."""

import base64
import hmac
import os
from collections.abc import Sequence

from pydantic import SecretStr

from everwatch.common.settings import ManagerSettings
from everwatch.common.util.keyring import Keyring, Unreadable
from everwatch.common.util.masking import MASK
from everwatch.manager.planning.hiding import MASKED, NOT_STORED, behind_masks
from everwatch.manager.store import kin
from everwatch.manager.store.queries import Source
from everwatch.manager.util.pacing import pieces
from everwatch.manager.util.problems import Rejection, shown


async def _behind(source: Source, head: int | None, given: Sequence[str]) -> dict[str, list[str]]:
    """For each masked one that stands for any, in this group or in all."""
    if not (masked := {text for text in given if MASK in text}):
        return {}
    start = os.path.commonprefix([text.partition(MASK)[0] for text in masked])  # noqa: RUF071
    found: dict[str, list[str]] = {}
    async for piece in pieces(await kin.BEGINNING.fetch(source, head=head, start=start)):
        for text, items in behind_masks(item for (item,) in piece).items():
            if text in masked:
                found.setdefault(text, []).extend(items)
    return found


async def meant(source: Source, head: int | None, text: str) -> list[str]:
    return (await _behind(source, head, [text])).get(text, [text])


async def change(
    source: Source, head: int, add: Sequence[str], remove: Sequence[str]
) -> tuple[list[str], list[str]]:
    """What to add and remove. No mask is stored, and none removes more than one item."""
    hidden = await _behind(source, head, [*add, *remove])
    for text in add:
        if MASK in text and text not in hidden and MASKED.search(text):
            raise Rejection(422, f"{shown(text)!r}: {NOT_STORED}")
    for text in remove:
        if (count := len(hidden.get(text, ()))) > 1:
            raise Rejection(409, f"{shown(text)!r} stands for {count:,} items; write it in full")
    whole = [hidden[text][0] if text in hidden else text for text in remove]
    return [text for text in add if text not in hidden], whole


def _keyring(settings: ManagerSettings) -> Keyring:
    key = hmac.digest(settings.token.get_secret_value().encode(), b"cursor", "sha256")
    return Keyring([SecretStr(base64.urlsafe_b64encode(key).decode())])


def cursor(item: str, settings: ManagerSettings) -> str:
    """A page's last item, in a form that only managers can read."""
    return base64.urlsafe_b64encode(_keyring(settings).encrypt("", item)[1]).decode()


def item_of(cursor: str, settings: ManagerSettings) -> str:
    keyring = _keyring(settings)
    try:
        return keyring.decrypt("", keyring.ids[0], base64.urlsafe_b64decode(cursor))
    except (Unreadable, ValueError):
        raise Rejection(422, "after: expected the `next` of an earlier page") from None
