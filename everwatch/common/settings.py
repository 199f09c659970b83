"""Settings: flags, then `EVERWATCH_*` variables, then a TOML file."""

import os
import re
import socket
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, ByteSize, Field, SecretStr, ValidationError, field_validator
from pydantic_settings import BaseSettings, EnvSettingsSource, SettingsConfigDict
from yarl import URL

from everwatch.common.model.spec import Word
from everwatch.common.util import settings_file
from everwatch.common.util.errors import EverwatchError, nearest
from everwatch.common.util.keyring import check_key
from everwatch.common.util.units import Duration


def _check_url(url: SecretStr, *schemes: str) -> SecretStr:
    if url.get_secret_value().partition("://")[0] not in schemes:
        raise ValueError(f"expected a URL that starts with {' or '.join(schemes)}://")
    return url


def _broker_nodes(urls: SecretStr) -> list[URL]:
    """A password may hold a comma, so only one before a scheme separates."""
    nodes = []
    for text in re.split(r"\s*,\s*(?=\w+://)", urls.get_secret_value().strip()):
        _check_url(SecretStr(text), "amqp", "amqps")
        try:
            nodes.append(URL(text))
            if "," in (nodes[-1].host or ""):
                raise ValueError
        except ValueError:
            raise ValueError(
                "not a valid URL; percent-encode the password, and give each node a whole URL"
            ) from None
    return nodes


class _Variables(EnvSettingsSource):
    def decode_complex_value(self, field_name: str, field: Any, value: Any) -> Any:
        try:
            return super().decode_complex_value(field_name, field, value)
        except ValueError:
            hint = "write a list as JSON, such as '[\"a\"]'"
            raise EverwatchError(f"EVERWATCH_{field_name.upper()}: {hint}") from None


class Settings(BaseSettings):
    """What every manager and service needs."""

    model_config = SettingsConfigDict(env_prefix="EVERWATCH_", env_ignore_empty=True)

    database_url: SecretStr = Field(description="The URL that `psql` takes.")
    broker_url: SecretStr = Field(
        description="An `amqp://` or `amqps://` URL, or several with commas."
    )
    broker_prefix: Word = Field("everwatch", description="Starts every queue and exchange name.")
    term: Duration = Field(
        5.0, ge=1, le=600, description="How long one confirmation by a witness is trusted."
    )
    settle: Duration = Field(
        0.04, ge=0.01, description="How long a cut-off service gets to kill its runners."
    )
    retention: Duration = Field(
        7 * 86400.0, description="How long history, deleted observers and dead services stay."
    )
    inbox_retention: Duration = Field(
        86400.0, description="How long an inbox recognises the id of a consumed event."
    )
    inbox_max_events: int = Field(
        1_000_000, ge=1, le=2**53, description="An inbox with this many events takes no more."
    )
    inbox_max_size: ByteSize = Field(
        ByteSize(2**30), ge=1, description="An inbox with this much data takes no more."
    )
    encryption_keys: list[Annotated[SecretStr, AfterValidator(check_key)]] = Field(
        [], description="For stored secrets. The first encrypts, and any decrypts."
    )
    log_level: Literal["debug", "info", "warning", "error"] = Field(
        "info", description="The lowest level that is logged."
    )

    @field_validator("database_url")
    @classmethod
    def _postgres(cls, url: SecretStr) -> SecretStr:
        return _check_url(url, "postgresql", "postgres")

    @field_validator("broker_url")
    @classmethod
    def _amqp(cls, url: SecretStr) -> SecretStr:
        if len({node.path or "/" for node in _broker_nodes(url)}) > 1:
            raise ValueError("its nodes must all name the same virtual host")
        return url

    @property
    def broker_nodes(self) -> list[URL]:
        return _broker_nodes(self.broker_url)

    @property
    def tick(self) -> float:
        """The time between two renewals, and between two rounds of upkeep."""
        return self.term / 5

    @classmethod
    def load(cls, config: Path | None = None, **flags: Any) -> Self:
        """Merge the three sources. A flag that is None was not given."""
        given = {name: value for name, value in flags.items() if value is not None}
        try:
            return cls(**{**cls._from_file(config), **_Variables(cls)(), **given})
        except ValidationError as error:
            raise EverwatchError("; ".join(map(_explain, error.errors()))) from None

    @classmethod
    def _from_file(cls, path: Path | None) -> dict[str, Any]:
        if path is None:
            return {}
        values = settings_file.read(path)
        # One file may serve both roles.
        known = {*ManagerSettings.model_fields, *ServiceSettings.model_fields}
        for name in values.keys() - known:
            raise EverwatchError(f"{path}: unknown setting {name!r}{nearest(name, known)}")
        return {name: value for name, value in values.items() if name in cls.model_fields}


def _explain(error: Any) -> str:
    variable = f"EVERWATCH_{str(error['loc'][0]).upper()}"
    if error["type"] == "missing":
        return f"{variable} is not set"
    return f"{variable}: {error['msg'].removeprefix('Value error, ')}"


class ManagerSettings(Settings):
    """The settings of `everwatch manager`."""

    token: SecretStr = Field(min_length=1, description="Allows every call.")
    read_token: SecretStr | None = Field(None, description="Allows only the calls that read.")
    host: str = Field("127.0.0.1", description="The address to listen on.")
    port: int = Field(8470, ge=0, le=65535, description="The port to listen on.")


class ServiceSettings(Settings):
    """The settings of `everwatch service`."""

    name: Word = Field(
        default_factory=lambda: f"{socket.gethostname()[:50]}-{os.getpid()}",
        description="Unique among live services. By default, host name and process id.",
    )
    pool: Word = Field("default", description="The pool whose observers it runs.")
    version: str = Field("", max_length=100, description="A label for the code that it runs.")
    capacity: int | None = Field(
        None, ge=1, le=1_000_000, description="Observers at most. By default, from the machine."
    )
    processes: int | None = Field(
        None, ge=1, le=256, description="Shared runners. By default, one a core."
    )
    isolated_capacity: int | None = Field(
        None, ge=1, description="Observers with a runner of their own. By default, from the memory."
    )
    imports: list[str] = Field([], description="Modules or files that define kinds.")
    import_timeout: Duration = Field(
        120.0, gt=0, description="How long a new runner may take to import the kinds."
    )
    secrets_dir: Path | None = Field(None, description="A folder with one file a secret.")
    allow_folders: list[Path] = Field([], description="Where the kind `file` may read.")
    allow_programs: list[str] = Field([], description="What the kind `command` may run.")
    stop_grace: Duration = Field(
        10.0, gt=0, description="How long a cancelled observer may take to end."
    )
    block_timeout: Duration = Field(
        5.0, gt=0, description="How long an observer may hold its runner's loop."
    )
    shutdown_timeout: Duration = Field(
        20.0, description="How long SIGTERM paces the handover before it lets the rest go."
    )
    runner_memory: ByteSize | None = Field(
        None, description="A runner's limit. By default, its share of 80% of the memory."
    )
    min_free_memory: ByteSize | None = Field(
        None, description="Takes no work with less available. By default, 5% of the memory."
    )
