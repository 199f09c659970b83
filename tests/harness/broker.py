"""Looks inside the broker, and leans on it."""

import re
from typing import NamedTuple

from tests.harness.rabbitmq import RabbitMQ

# A quorum queue's `info` is seconds old, so its leader is asked instead. A queue that is on none
# of the nodes in UP is left out, since asking would hang.
_FIGURES = """
Figures = fun
    (Q, Pid) when is_pid(Pid) ->
        true = lists:member(node(Pid), UP),
        Info = rabbit_amqqueue:info(Q, [messages_ready, messages_unacknowledged, consumers]),
        [node(Pid) | [N || {_, N} <- Info]];
    (_, {Name, _}) ->
        {ok, {_, Map}, {_, Node}} = ra:leader_query({Name, node()}, fun rabbit_fifo:overview/1),
        #{num_messages := All, num_ready_messages := Ready, num_consumers := Consumers} = Map,
        [Node, Ready, All - Ready, Consumers]
end,
[try list_to_atom(lists:flatten(io_lib:format("queue ~s ~s ~b ~b ~b", [
    element(4, amqqueue:get_name(Q)) | Figures(Q, amqqueue:get_pid(Q))
 ]))) catch _:_ -> gone end || Q <- rabbit_amqqueue:list(), OURS(amqqueue:get_name(Q))].
"""
_DELETE = """
[catch rabbit_amqqueue:delete(Q, false, false, <<"tests">>)
 || Q <- rabbit_amqqueue:list(), OURS(amqqueue:get_name(Q))],
[catch rabbit_exchange:delete(X, false, <<"tests">>) || X <- rabbit_exchange:list_names(), OURS(X)],
ok.
"""


def plain_name(name, prefix, generation):
    """Less the prefix, the identity and the generation. An earlier generation's starts `old`."""
    name = re.sub(rf"(\.g{generation})?\.[0-9a-f]{{8}}$", "", name.removeprefix(f"{prefix}."))
    return f"old.{name}" if re.search(r"\.g\d+$", name) else name


class Queue(NamedTuple):
    ready: int
    unacked: int
    consumers: int


class Broker(RabbitMQ):
    async def _for_prefix(self, prefix, erlang):
        ours = f'fun(Name) -> string:prefix(element(4, Name), "{prefix}.") =/= nomatch end'
        reply = await self.evaluate(f"OURS = {ours}, {erlang.strip()}")
        assert reply.startswith("{ok,"), reply
        return reply

    async def survey(self, prefix, nodes):
        """The node and the figures of each queue on these nodes, by name less the prefix."""
        up = ", ".join(f"'{node}'" for node in nodes)
        reply = await self._for_prefix(prefix, f"UP = [{up}], {_FIGURES}")
        generation = max(map(int, re.findall(r"\.g(\d+)\.[0-9a-f]{8} ", reply)), default=0)
        return {
            plain_name(name, prefix, generation): (node, Queue(*map(int, figures)))
            for name, node, *figures in re.findall(r"'queue (\S+) (\S+) (\d+) (\d+) (\d+)'", reply)
        }

    async def queues(self, prefix):
        """Exact figures, by queue name less the prefix."""
        found = await self.survey(prefix, [self.node])
        return {name: figures for name, (_, figures) in found.items()}

    async def delete_all(self, prefix):
        await self._for_prefix(prefix, _DELETE)

    async def memory_alarm(self, on=True):
        """Raise or clear a real alarm, by moving the limit."""
        await self.ctl("set_vm_memory_high_watermark", "0" if on else "0.6")
