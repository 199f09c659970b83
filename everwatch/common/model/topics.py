"""Topics and their patterns, with the meaning that an AMQP topic exchange gives them."""

import hashlib
from itertools import takewhile

LIFECYCLE = "everwatch.observer"


def check_pattern(pattern: str) -> str:
    """Refuse what the broker could not bind, or what would not match as it seems to."""
    _check_text(pattern)
    if any(len(word) > 1 and ("*" in word or "#" in word) for word in pattern.split(".")):
        raise ValueError("* and # stand for whole words between dots, as in trade.*")
    return pattern


def check_topic(topic: str) -> str:
    """Refuse what the broker could not route."""
    _check_text(topic)
    if "*" in topic or "#" in topic:
        raise ValueError("a topic must not contain * or #")
    return topic


def _check_text(text: str) -> None:
    if not isinstance(text, str) or not text.isprintable() or not 0 < len(text.encode()) <= 255:
        raise ValueError("a topic is 1 to 255 bytes of printable text")


def named(prefix: str, name: str) -> str:
    """`PREFIX.NAME`, shortened if need be: a name is limited in characters, a topic in bytes."""
    whole = f"{prefix}.{name}".encode()
    if len(whole) <= 255:
        return whole.decode()
    return f"{whole[:240].decode(errors='ignore')}-{hashlib.sha256(whole).hexdigest()[:12]}"


def gap(kind: str, name: str) -> str:
    """Where an observer says what it may have missed."""
    return named(f"gap.{kind}", name)


def matches(pattern: str, topic: str) -> bool:
    """`*` stands for one word and `#` for any number, none included."""
    words = topic.split(".")
    # The positions in the topic that the pattern so far can reach; no backtracking.
    reached = {0}
    for part in pattern.split("."):
        if part == "#":
            reached = set(range(min(reached), len(words) + 1))
        else:
            reached = {at + 1 for at in reached if at < len(words) and part in ("*", words[at])}
        if not reached:
            return False
    return len(words) in reached


def stem(pattern: str) -> str:
    """The words before the first wildcard, under which a subscription is indexed."""
    return ".".join(takewhile(lambda word: word not in ("*", "#"), pattern.split(".")))


def stems(topic: str) -> list[str]:
    """The stem of every pattern that could match the topic."""
    words = topic.split(".")
    return [".".join(words[:count]) for count in range(len(words) + 1)]
