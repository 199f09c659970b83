"""Reads about groups and pairs: their rows, their items, and the names that they keep."""

from sqlalchemy import BigInteger, Text, bindparam, func, select

from everwatch.common.model.items import STANDBY
from everwatch.common.postgres.tables import items, observers
from everwatch.manager.store.queries import Pages, Query, among, given

o, i = observers.c, items.c

ROW = Query(select(*o["head", "twin", "standby", "per_observer", "wanted"]).where(given(o.id)))
_id = bindparam("id", type_=BigInteger)
_twin = select(o.twin).where(o.id == _id).correlate(None).scalar_subquery()
# An entry's own row and all its others.
OF_ENTRY = (o.id == _id) | (o.head == _id) | (o.id == _twin)
IDS = Query(select(func.array_agg(o.id)).where(OF_ENTRY))
PARTS = Query(
    select(o.name).where(among(o.id, "ids"), o.head.is_not(None) | o.name.endswith(STANDBY))
)
GROUPS = Query(select(o.name).where(among(o.name, "names"), o.grave == 0, o.status == "group"))

_name = bindparam("name", type_=o.name.type)
_numbered = func.substr(o.name, func.length(_name) + 2).regexp_match("^[1-9][0-9]*$")
# An entry whose name a new group would keep for its own observers.
NAMESAKE = Query(
    select(o.name)
    .where(o.name > _name + ".0", o.name < _name + ".:", _numbered)
    .where(o.grave == 0, o.wanted != "stop")
    .limit(1)
)

_holder = select(o.name).where(o.id == i.observer).scalar_subquery().label("observer")
ITEMS = Pages(
    select(i.item, _holder).where(given(i.head)),
    i.item,
    item=among(i.item, "item"),
    observer=given(i.observer),
)
BEGINNING = Query(
    select(i.item).where(func.starts_with(i.item, bindparam("start", type_=Text))),
    head=given(i.head),
)
