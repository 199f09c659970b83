"""What every HTTP client of ours takes in the head of a reply."""

# As much as browsers take. The libraries' own 8 KiB is less than many a security policy.
MAX_HEADER_BYTES = 256 * 1024
MAX_HEADERS = 1000
