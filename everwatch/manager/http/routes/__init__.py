"""The calls of the HTTP API. Requests are matched in this order, so the busiest come first."""

from everwatch.manager.http.routes import (
    calling,
    contents,
    events,
    items,
    manifests,
    observers,
    orders,
    secrets,
    services,
)

_MODULES = calling, observers, orders, manifests, contents, items, events, services, secrets
ROUTES = [route for module in _MODULES for route in module.routes.routes]
