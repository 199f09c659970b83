"""The kind `websocket`.

`handshake` opens a socket, and `connection` reads it, paces what is sent and pings.
`asker` sends what `subscriptions` decides, filling in `templates`.
`reader` decides what each message is, with `patterns`.
"""

from everwatch.observer_service.builtin.websocket.kind import load, websocket

__all__ = ["load", "websocket"]
