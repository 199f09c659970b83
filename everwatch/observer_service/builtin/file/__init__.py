"""The kind `file`.

Each followed name is a `Log`. Each file that a log has had is a `Track`: how far it was read, and
digests by which it is known under any name, as a copy, or compressed. Whenever a log's files
change, its tracks are matched to them again, and a file that no track claims is new.
"""

from everwatch.observer_service.builtin.file.kind import within

__all__ = ["within"]
