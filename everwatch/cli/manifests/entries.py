"""Types whole entries: their own fields by our schema, and `params` by their kind's."""

from collections.abc import Iterable
from typing import Any

from everwatch.cli.manifests.reading import Source
from everwatch.cli.manifests.values import ANYTHING, Doubtful, Shape
from everwatch.common.api import FieldError, Kind
from everwatch.common.model import numbers, references
from everwatch.common.model.spec import Entry
from everwatch.common.util.errors import EverwatchError

_MOST_FAULTS = 1000
_BUDGETS = Shape({"additionalProperties": {"additionalProperties": {"type": "string"}}})


class EntryTypes:
    def __init__(self, kinds: Iterable[Kind]) -> None:
        self._entry = Shape(Entry.model_json_schema())
        self._params: dict[tuple[str, str | None], Shape] = {}
        for kind in kinds:
            shape = self._params[kind.name, kind.pool] = Shape(kind.params_schema)
            self._params.setdefault((kind.name, None), shape)

    def entry(self, given: dict[str, Any]) -> dict[str, Any]:
        entry, params = self._split(given)
        _list_secrets(_with_params(entry, self._shape(entry), params), {})
        return entry

    def manifest(self, source: Source) -> dict[str, Any]:
        try:
            return self._manifest(source)
        except Doubtful as doubt:
            raise EverwatchError(f"{source.title}: defaults.{doubt}") from None
        except RecursionError:
            raise EverwatchError(f"{source.title}: values are nested too deeply") from None

    def _manifest(self, source: Source) -> dict[str, Any]:
        defaults, shared = self._split(source.defaults)
        entries, shapes = self._entries(source, defaults)
        by_kind = {shape: _with_params({}, shape, shared) for shape in set(shapes)}
        if len(set(map(numbers.dump, by_kind.values()))) > 1:
            # The kinds read the shared parameters differently, so each entry takes its own copy.
            for entry, shape in zip(entries, shapes, strict=True):
                own, common = entry.get("params", {}), by_kind[shape]["params"]
                if isinstance(own, dict):
                    entry["params"] = common | own if isinstance(common, dict) else common
        else:
            defaults |= next(iter(by_kind.values()), {})
        for entry in entries:
            _list_secrets(entry, defaults)
        try:
            budgets = _BUDGETS.typed_at("budgets", source.budgets)
        except Doubtful as doubt:
            raise EverwatchError(f"{source.title}: {doubt}") from None
        return {"budgets": budgets, "defaults": defaults, "observers": entries}

    def _entries(
        self, source: Source, defaults: dict[str, Any]
    ) -> tuple[list[dict[str, Any]], list[Shape]]:
        entries, shapes, faults = [], [], []
        for at, given in enumerate(source.observers):
            try:
                entry, params = self._split(given)
                shapes.append(self._shape(defaults | entry))
                entries.append(_with_params(entry, shapes[-1], params))
            except Doubtful as doubt:
                name, field = str(given.get("name", "")), ".".join(doubt.path)
                faults.append(FieldError(entry=at, name=name, field=field, message=doubt.message))
        if faults:
            raise source.explain(faults[:_MOST_FAULTS])
        return entries, shapes

    def _split(self, given: dict[str, Any]) -> tuple[dict[str, Any], Any]:
        """The typed fields but for `params`, and those as they were written."""
        rest, key = dict(given), "params"
        if key not in given:
            key = next((key for key in given if self._entry.field(key)[0] == "params"), key)
        params = rest.pop(key, None)
        return self._entry.typed(rest), params

    def _shape(self, entry: dict[str, Any]) -> Shape:
        kind, pool = str(entry.get("kind")), str(entry.get("pool", "default"))
        return self._params.get((kind, pool)) or self._params.get((kind, None), ANYTHING)


def _list_secrets(entry: dict[str, Any], defaults: dict[str, Any]) -> None:
    """Files and flags are the operator's own text, so each reference in them is meant."""
    own, shared = entry.get("params", {}), defaults.get("params")
    both = isinstance(own, dict) and isinstance(shared, dict)
    if used := references.names({**defaults["params"], **own} if both else own):
        listed = entry.get("secrets", defaults.get("secrets")) or []
        if isinstance(listed, list):
            entry["secrets"] = [*listed, *(name for name in sorted(used) if name not in listed)]


def _with_params(entry: dict[str, Any], shape: Shape, params: Any) -> dict[str, Any]:
    if params is not None and params != "":
        entry["params"] = shape.typed_at("params", params)
    return entry
