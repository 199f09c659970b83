"""Which of the service's variables reach user code."""

import os
import re

from everwatch.common.settings import ManagerSettings, ServiceSettings

_WITHHELD = {
    f"EVERWATCH_{name.upper()}"
    for role in (ManagerSettings, ServiceSettings)
    for name, field in role.model_fields.items()
    if "SecretStr" in str(field.annotation)
} | {"EVERWATCH_CONFIG"}


def for_runner(settings: ServiceSettings) -> dict[str, str]:
    """All but our credentials, which are read in either letter case."""
    withheld = _WITHHELD
    # Without a password in the URL, these are how the service itself gets into Postgres.
    if not re.search(r"://[^/@]*:[^@]+@|[?&]password=", settings.database_url.get_secret_value()):
        withheld = withheld | {"PGPASSWORD", "PGPASSFILE"}
    return {name: value for name, value in os.environ.items() if name.upper() not in withheld}
