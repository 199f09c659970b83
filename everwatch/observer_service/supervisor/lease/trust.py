"""Whether a service may keep its observers: the term logic, apart from any clock or socket."""

from typing import Literal

Witness = Literal["postgres", "broker"]


class Trust:
    """Either witness suffices. Once both are gone at one moment, nothing brings it back."""

    def __init__(self, term: float) -> None:
        self._term = term
        self._until: dict[Witness, float] = {"postgres": 0.0, "broker": 0.0}
        self._begun = self._lapsed = False

    @property
    def deadline(self) -> float:
        return 0.0 if self._lapsed else max(self._until.values())

    def confirm(self, witness: Witness, sent: float, now: float) -> None:
        """The term counts from the request, since the server may have spoken right after it."""
        if not self.lapsed(now):
            self._until[witness] = max(self._until[witness], sent + self._term)
            self._begun = self._begun or self.has(witness, now)

    def lose(self, witness: Witness) -> None:
        """Its connection has closed, or is about to be."""
        self._until[witness] = 0.0

    def revoke(self) -> None:
        self._lapsed = True

    def has(self, witness: Witness, now: float) -> bool:
        return not self._lapsed and now < self._until[witness]

    def lapsed(self, now: float) -> bool:
        self._lapsed = self._lapsed or (self._begun and now >= self.deadline)
        return self._lapsed
