"""One switch: a translated program, its state, and P4Runtime's reads and writes of that state."""

import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import TypeVar

from finsy.proto import p4r
from grpc import StatusCode

from fedswitch.testbed._embedded.errors import BatchRefusal, Refusal, invalid, unsupported
from fedswitch.testbed._embedded.table_access import TableAccess, counter_data
from fedswitch.testbed._embedded.tables import Table
from fedswitch.testbed._embedded.translate import Process, translate

Resource = TypeVar("Resource")

_MAX_GROUP, _MAX_PORT = 0xFFFF, 511


class Device:
    """It has no lock, sockets or threads. Loading a pipeline is making a new one."""

    def __init__(
        self, config: p4r.ForwardingPipelineConfig, clock: Callable[[], float] = time.monotonic
    ) -> None:
        info = config.p4info
        if info.controller_packet_metadata:
            raise unsupported("@controller_header: parse the CPU port's frames like any others")
        translation = translate(config.p4_device_config)
        program = translation.program
        try:
            tables = list(map(Table, translation.tables, translation.key_bits))
            cells = {
                counter["name"]: ([0] * counter.get("size", 0), [0] * counter.get("size", 0))
                for counter in program["counter_arrays"]
            }
            by_name = {table.declared["name"]: table for table in tables}
            actions = {action.preamble.id: action for action in info.actions}
            self._tables = {
                own.preamble.id: TableAccess(own, by_name[own.preamble.name], actions)
                for own in info.tables
                if own.match_fields or own.preamble.name in by_name
            }
            self._counters = {own.preamble.id: cells[own.preamble.name] for own in info.counters}
        except (LookupError, ValueError, TypeError) as error:
            raise invalid(f"the P4Info and the JSON are not of one program: {error!r}") from error
        self.config = config
        self._groups: dict[int, list[tuple[int, int]]] = {}
        self.process: Process = translation.bind(
            tables,
            [{} for _ in program["register_arrays"]],
            [packets for packets, _ in cells.values()],
            [octets for _, octets in cells.values()],
            self._groups,
            clock,
        )
        """Takes a port and a frame, and returns those that leave."""

    def write(self, updates: Iterable[p4r.Update]) -> None:
        outcomes: list[Refusal | None] = []
        for update in updates:
            try:
                self._write(update.type, update.entity)
                outcomes.append(None)
            except Refusal as refusal:
                outcomes.append(refusal)
        if any(outcomes):
            raise BatchRefusal(outcomes)

    def read(self, queries: Iterable[p4r.Entity]) -> list[p4r.Entity]:
        return [entity for query in queries for entity in self._read(query)]

    def _write(self, kind: int, entity: p4r.Entity) -> None:
        which = entity.WhichOneof("entity")
        if kind not in (p4r.Update.INSERT, p4r.Update.MODIFY, p4r.Update.DELETE) or not which:
            raise invalid("an update needs a type and an entity")
        if which == "table_entry":
            _find(self._tables, entity.table_entry.table_id).write(kind, entity.table_entry)
        elif which == "packet_replication_engine_entry":
            self._write_group(kind, _group_of(entity))
        elif which not in ("counter_entry", "direct_counter_entry"):
            raise unsupported(f"writing a {which}")
        elif kind != p4r.Update.MODIFY:
            raise invalid("a counter can only be modified")
        elif which == "counter_entry":
            cell = entity.counter_entry
            packets, octets = _find(self._counters, cell.counter_id)
            for index in _indices(cell, len(packets)):
                packets[index], octets[index] = cell.data.packet_count, cell.data.byte_count
        else:
            direct = entity.direct_counter_entry
            entry = _find(self._tables, direct.table_entry.table_id).existing(direct.table_entry)
            entry.packets, entry.octets = direct.data.packet_count, direct.data.byte_count

    def _write_group(self, kind: int, group: p4r.MulticastGroupEntry) -> None:
        number = group.multicast_group_id
        replicas = [
            (replica.egress_port or int.from_bytes(replica.port, "big"), replica.instance)
            for replica in group.replicas
        ]
        if not 0 < number <= _MAX_GROUP or any(port > _MAX_PORT for port, _ in replicas):
            raise invalid(f"groups go from 1 to {_MAX_GROUP}, and ports up to {_MAX_PORT}")
        if len(set(replicas)) < len(replicas):
            raise invalid(f"multicast group {number} has the same replica twice")
        if kind == p4r.Update.INSERT and number in self._groups:
            raise Refusal(StatusCode.ALREADY_EXISTS, f"multicast group {number} exists already")
        if kind != p4r.Update.INSERT and number not in self._groups:
            raise Refusal(StatusCode.NOT_FOUND, f"there is no multicast group {number}")
        self._groups[number] = sorted(replicas, key=lambda replica: replica[::-1])
        if kind == p4r.Update.DELETE:
            del self._groups[number]

    def _read(self, query: p4r.Entity) -> Iterator[p4r.Entity]:
        which = query.WhichOneof("entity")
        if which == "table_entry":
            for access in _selected(self._tables, query.table_entry.table_id).values():
                yield from (
                    p4r.Entity(table_entry=own) for own, _ in access.read(query.table_entry)
                )
        elif which == "counter_entry":
            yield from self._read_counters(query.counter_entry)
        elif which == "direct_counter_entry":
            yield from self._read_direct_counters(query.direct_counter_entry.table_entry)
        elif which == "packet_replication_engine_entry":
            yield from self._read_groups(_group_of(query).multicast_group_id)
        else:
            raise unsupported(f"reading a {which}")

    def _read_counters(self, query: p4r.CounterEntry) -> Iterator[p4r.Entity]:
        for number, (packets, octets) in _selected(self._counters, query.counter_id).items():
            for index in _indices(query, len(packets)):
                data = counter_data(packets[index], octets[index])
                cell = p4r.CounterEntry(counter_id=number, index=p4r.Index(index=index), data=data)
                yield p4r.Entity(counter_entry=cell)

    def _read_direct_counters(self, query: p4r.TableEntry) -> Iterator[p4r.Entity]:
        for access in _selected(self._tables, query.table_id).values():
            if access.table.declared["with_counters"]:
                for message, entry in access.read(query):
                    message.ClearField("action")
                    data = counter_data(entry.packets, entry.octets)
                    cell = p4r.DirectCounterEntry(table_entry=message, data=data)
                    yield p4r.Entity(direct_counter_entry=cell)

    def _read_groups(self, wanted: int) -> Iterator[p4r.Entity]:
        for number, replicas in _selected(self._groups, wanted).items():
            entity = p4r.Entity()
            group = entity.packet_replication_engine_entry.multicast_group_entry
            group.multicast_group_id = number
            for port, instance in replicas:
                group.replicas.add(egress_port=port, instance=instance)
            yield entity


def _find(resources: Mapping[int, Resource], number: int) -> Resource:
    if number not in resources:
        raise Refusal(StatusCode.NOT_FOUND, f"nothing of this kind has the id {number}")
    return resources[number]


def _selected(resources: Mapping[int, Resource], number: int) -> Mapping[int, Resource]:
    """The id 0 selects all."""
    return {number: _find(resources, number)} if number else resources


def _indices(cell: p4r.CounterEntry, size: int) -> Iterable[int]:
    if not cell.HasField("index"):
        return range(size)
    if not 0 <= cell.index.index < size:
        raise Refusal(StatusCode.OUT_OF_RANGE, f"the counter has {size} cells")
    return [cell.index.index]


def _group_of(entity: p4r.Entity) -> p4r.MulticastGroupEntry:
    if entity.packet_replication_engine_entry.HasField("clone_session_entry"):
        raise unsupported("clone sessions")
    return entity.packet_replication_engine_entry.multicast_group_entry
