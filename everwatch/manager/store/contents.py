"""What the observer with a given id has gathered: its history, logs, state and inbox."""

from sqlalchemy import BigInteger, bindparam, case, func, literal_column, select

from everwatch.common.api import LogLine, Transition
from everwatch.common.postgres.database import BODY, statements
from everwatch.common.postgres.tables import history, inbox, logs, state
from everwatch.manager.store.queries import Pages, Query, among, given

SQL = statements(__file__)
PAGE_BYTES = 16 * 2**20

_history = select(*history.c[*Transition.model_fields]).where(given(history.c.observer))
HISTORY = Pages(_history, history.c.n)

_logs = select(*logs.c[*LogLine.model_fields]).where(among(logs.c.observer, "observers"))
LOGS, LATEST_LOGS = Pages(_logs, logs.c.id), Pages(_logs, logs.c.id, backwards=True)

_state = select(state.c.key, state.c.value).where(given(state.c.observer))
STATE = Query(_state.order_by(state.c.key))
_size = func.sum(func.octet_length(state.c.key) + func.length(state.c.value))
STATE_SIZE = Query(_state.with_only_columns(func.coalesce(_size, 0)))

_body = literal_column(BODY, inbox.c.body.type)
_ahead = func.sum(func.length(_body)).over(order_by=inbox.c.seq) - func.length(_body)
_place = func.row_number(type_=BigInteger).over(order_by=inbox.c.seq)
# `data` is null beyond the page. `<> 'done'` lets a cached plan use the partial index.
INBOX = Pages(
    select(
        *inbox.c["seq", "topic", "source", "failures", "error"],
        inbox.c.event_id.label("id"),
        func.to_timestamp(inbox.c.time).label("time"),
        case(((_ahead < PAGE_BYTES) & (_place < bindparam("limit")), _body)).label("data"),
    ).where(given(inbox.c.observer), given(inbox.c.state), inbox.c.state != "done"),
    inbox.c.seq,
    fits=lambda row: row["data"] is not None,
)
