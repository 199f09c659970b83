"""What the parameters of the built-in kinds have in common."""

from typing import Annotated

from pydantic import AfterValidator, Field

from everwatch.common.model.spec import Strict
from everwatch.common.model.topics import check_topic, named

# The manager checks a pattern before secrets are resolved, so a whole URL may be a reference.
HttpUrl = Annotated[str, Field(pattern=r"^(https?://|HTTPS?://|\$\{secret:)")]
SocketUrl = Annotated[str, Field(pattern=r"^(wss?://|WSS?://|\$\{secret:)")]
Topic = Annotated[str, Field(pattern=r"^[^*#]+$", max_length=255), AfterValidator(check_topic)]
Headers = dict[
    Annotated[str, Field(pattern=r"^[A-Za-z0-9!#$%&'*+.^_`|~-]+$")],
    Annotated[str, Field(pattern=r"^[^\r\n]*$")],
]


class Emitting(Strict):
    """The parameters of a kind that sends events."""

    topic: Topic | None = Field(None, description="By default, KIND.NAME.")

    def topic_for(self, kind: str, name: str) -> str:
        return named(kind, name) if self.topic is None else self.topic
