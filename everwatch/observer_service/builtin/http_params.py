"""The parameters of the kind `http`."""

from typing import Annotated, Any, Literal

from pydantic import AfterValidator, Field, ValidationInfo, field_validator

from everwatch.common.util.units import Duration
from everwatch.observer_service.builtin import content
from everwatch.observer_service.builtin.params import Emitting, Headers, HttpUrl

Select = Annotated[
    str, Field(min_length=1, max_length=2000), AfterValidator(content.check_selector)
]
Pattern = Annotated[
    str, Field(min_length=1, max_length=2000), AfterValidator(content.check_pattern)
]


class Params(Emitting):
    url: HttpUrl = Field(description="An http:// or https:// URL.")
    watch: Literal["content", "status"] = Field(
        "content", description="Send an event when the body changes, or when it goes down or up."
    )
    every: Duration = Field(60.0, gt=0, description="From one request to the next.")
    jitter: float = Field(0.1, ge=0, le=1, description="The part by which `every` varies.")
    select: Select | None = Field(
        None, description="Watch only this: a CSS selector for HTML, or a path for JSON."
    )
    text: bool = Field(False, description="Watch only the visible text of HTML.")
    ignore: Pattern | Annotated[list[Pattern], Field(max_length=100)] | None = Field(
        None, description="Regular expressions for what is no change, such as a token or a clock."
    )
    diff: bool = Field(True, description="Keep the last version, and send a diff with a change.")
    down_after: int = Field(1, ge=1, description="Failed polls in a row before `down`.")
    headers: Headers | None = Field(None, description="Sent with each request.")
    timeout: Duration = Field(30.0, gt=0, description="For a whole request.")
    max_size: int = Field(
        10 * 2**20, ge=1, le=2**26, description="Of a body once decompressed, in bytes."
    )
    proxy: HttpUrl | None = Field(None, description="An HTTP proxy to connect through.")

    @property
    def narrowed(self) -> bool:
        return bool(self.select or self.text or self.ignore)

    # On these fields alone, so that a manager need not ask a service about an entry without them.
    @field_validator("select", "text", "ignore")
    @classmethod
    def _narrows_content(cls, value: Any, info: ValidationInfo) -> Any:
        if value and info.data.get("watch") == "status":
            raise ValueError("select, text and ignore need watch: content")
        return value

    @field_validator("down_after")
    @classmethod
    def _counts_failures(cls, value: int, info: ValidationInfo) -> int:
        if value > 1 and info.data.get("watch") == "content":
            raise ValueError("down_after needs watch: status")
        return value
