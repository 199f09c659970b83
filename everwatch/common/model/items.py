"""What may be an item of a group, and how many there may be."""

from collections.abc import Iterable

from everwatch.common.util.masking import mask

MAX_ITEM_LENGTH = 500
MAX_ITEMS = 1_000_000
MAX_PER_OBSERVER = 10_000
DEFAULT_PER_OBSERVER = 100
# Ends the name of a standby's row. No name of a user's has this sign.
STANDBY = "~standby"


def shown_name(name: str) -> str:
    return name.removesuffix(STANDBY)


def check_items(items: Iterable[str]) -> list[str]:
    """The items in their order, each once."""
    if isinstance(items, str):
        raise ValueError("items are a list of texts, not one text")
    unique = list(dict.fromkeys(items))
    for item in unique:
        if not (isinstance(item, str) and 0 < len(item) <= MAX_ITEM_LENGTH and item.isprintable()):
            rule = f"an item is a text of 1 to {MAX_ITEM_LENGTH} printable characters"
            raise ValueError(f"{rule}, which {mask(repr(item)):.40} is not")
    return unique


def flatten(given: Iterable[str | Iterable[str]]) -> list[str]:
    """Arguments that are each an item or a list of them."""
    return [item for each in given for item in ([each] if isinstance(each, str) else each)]
