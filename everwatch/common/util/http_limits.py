"""What every HTTP client of ours takes in the head of a reply."""

from typing import Any

# As much as browsers take. The libraries' own 8 KiB is less than many a security policy.
_BYTES = 256 * 1024
HEADER_LIMITS: Any = {"max_line_size": _BYTES, "max_field_size": _BYTES, "max_headers": 1000}
