"""Types whole entries: their own fields by our schema, and `params` by their kind's."""

from collections.abc import Iterable
from typing import Any

import msgspec

from everwatch.cli.manifests.reading import Source
from everwatch.cli.manifests.values import ANYTHING, Shape
from everwatch.common.api import Kind
from everwatch.common.model.spec import Entry
from everwatch.common.util.errors import EverwatchError

_BUDGETS = Shape({"additionalProperties": {"additionalProperties": {"type": "string"}}})


class Typist:
    def __init__(self, kinds: Iterable[Kind]) -> None:
        self._entry = Shape(Entry.model_json_schema())
        self._params: dict[tuple[str, str | None], Shape] = {}
        for kind in kinds:
            shape = self._params[kind.name, kind.pool] = Shape(kind.params_schema)
            self._params.setdefault((kind.name, None), shape)

    def entry(self, given: dict[str, Any]) -> dict[str, Any]:
        entry, params = self._split(given)
        return _with_params(entry, self._shape(entry), params)

    def manifest(self, source: Source) -> dict[str, Any]:
        try:
            return self._manifest(source)
        except RecursionError:
            raise EverwatchError(f"{source.title}: values are nested too deeply") from None

    def _manifest(self, source: Source) -> dict[str, Any]:
        defaults, shared = self._split(source.defaults)
        entries, shapes = [], []
        for given in source.observers:
            entry, params = self._split(given)
            shapes.append(self._shape(defaults | entry))
            entries.append(_with_params(entry, shapes[-1], params))
        by_kind = {shape: _with_params({}, shape, shared) for shape in set(shapes)}
        if len(set(map(msgspec.json.encode, by_kind.values()))) > 1:
            # The kinds read the shared parameters differently, so each entry takes its own copy.
            for entry, shape in zip(entries, shapes, strict=True):
                own, common = entry.get("params", {}), by_kind[shape]["params"]
                if isinstance(own, dict):
                    entry["params"] = common | own if isinstance(common, dict) else common
        else:
            defaults |= next(iter(by_kind.values()), {})
        budgets = _BUDGETS.typed(source.budgets)
        return {"budgets": budgets, "defaults": defaults, "observers": entries}

    def _split(self, given: dict[str, Any]) -> tuple[dict[str, Any], Any]:
        """The typed fields but for `params`, and those as they were written."""
        rest = dict(given)
        key = next((key for key in given if self._entry.field(key)[0] == "params"), "params")
        params = rest.pop(key, None)
        return self._entry.typed(rest), params

    def _shape(self, entry: dict[str, Any]) -> Shape:
        kind, pool = str(entry.get("kind")), str(entry.get("pool", "default"))
        return self._params.get((kind, pool)) or self._params.get((kind, None), ANYTHING)


def _with_params(entry: dict[str, Any], shape: Shape, params: Any) -> dict[str, Any]:
    if params is not None and params != "":
        entry["params"] = shape.typed(params)
    return entry
