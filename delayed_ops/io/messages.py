"""From a topic's messages to a `Batch`, read as files are. No message can fail the job."""

import json
import re
from base64 import b64encode
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from delayed_ops.columns.json_text import text_bytes
from delayed_ops.columns.layout import AS_NAMED, OUR_COLUMNS, Layout
from delayed_ops.columns.names import Needs, Sought, sought
from delayed_ops.columns.paths import as_list
from delayed_ops.columns.raw import Finder, Raw, check_columns, converted, filtered, to_batch
from delayed_ops.config import Config
from delayed_ops.errors import InputError, SettingsError
from delayed_ops.io.formats import json_lines
from delayed_ops.io.registry import Registry, RegistryError, WriterSchema
from delayed_ops.records import Kind, RecordName, avro_schema
from delayed_ops.tables.arrays import Array, arrow, concat, decoded, numbers, whole
from delayed_ops.tables.batch import PROBLEM, UNNAMED, Batch

__all__ = ["MessageDecoder", "MessageFormat", "RegistryError", "message_format"]

MESSAGE_FORMATS = ("json", "avro", "confluent")
_FRAME = 5  # Confluent's: a zero byte, and the schema's id in four
_ADDED_IN_0_2 = ("candidates", "context")
_INDEX = "\0index"  # a column that no name finds
_LONGEST_COMPLAINT = 300
Group = tuple[Array, Raw | str]  # some messages, and their rows or what is wrong with them all


@dataclass(frozen=True)
class MessageFormat:
    """`name` is json, avro or confluent. `schemas` has the writers' schemas as JSON text, by their
    registry id, and under None the one for plain Avro, or for any other id without a `registry`."""

    name: str = "json"
    schemas: Mapping[int | None, str] = field(default_factory=dict)
    registry: str | None = field(default=None, repr=False)  # It may hold a password.
    earlier: str | None = None  # a schema to try on messages that do not fit that under None

    def columns(self) -> set[str]:
        """The top-level fields of the given schemas."""
        return {name for text in self.schemas.values() for name in _decoder(text, None).names}


def message_format(
    name: str, files: Sequence[str] | None, ours: RecordName, registry: str | None = None
) -> MessageFormat:
    """Each of `files` is a schema's FILE or ID=FILE. Without any or a registry, it is ours."""
    if files and name == "json":
        raise SettingsError("a schema needs --message-format avro or confluent")
    if registry and name != "confluent":
        raise SettingsError("--schema-registry needs --message-format confluent")
    schemas: dict[int | None, str] = {}
    for text in files or ():
        numbered = re.fullmatch(r"(\d+)=(.+)", text)
        schema_id, path = (int(numbered[1]), numbered[2]) if numbered else (None, text)
        if schema_id in schemas or (numbered and name != "confluent"):
            raise SettingsError(f"{text}: give one schema, or with confluent one for each ID")
        schemas[schema_id] = Path(path).read_text(encoding="utf-8-sig", errors="replace")
        try:
            _decoder(schemas[schema_id], None)
        except InputError as error:
            raise SettingsError(f"{path} is not an Avro schema of a record: {error}") from None
    if registry:
        Registry(registry)  # to refuse a wrong address now
    if schemas or registry or name == "json":
        return MessageFormat(name, schemas, registry)
    schema = avro_schema(ours)
    earlier = schema | {"fields": [f for f in schema["fields"] if f["name"] not in _ADDED_IN_0_2]}
    return MessageFormat(name, {None: json.dumps(schema)}, earlier=json.dumps(earlier))


class MessageDecoder:
    """Decodes one input's messages, thousands at a time. It can be pickled.

    >>> decoder = MessageDecoder(MessageFormat("json"), "loss", Config(window=60))
    >>> message = b'{"decisionId": 7, "eventTime": "2026-01-02T10:00:00Z", "loss": 0.5}'
    >>> decoder.decode([message]).table["decision_id"].to_pylist()
    ['7']
    """

    def __init__(
        self, format: MessageFormat, kind: Kind, config: Config, layout: Layout = AS_NAMED
    ) -> None:
        self._format, self._needs, self._layout = format, Needs.of(kind, config), layout
        self._sought = sought(self._needs, layout)
        self._checked: set[Any] = set()

    def __getstate__(self) -> dict[str, Any]:
        kept = {name: value for name, value in vars(self).items() if name != "_registry"}
        return kept | {"_checked": set()}

    def decode(
        self, messages: Sequence[bytes | None], locate: Callable[[int], str] | None = None
    ) -> Batch:
        """A row for each message that is not filtered, in any order. `locate` takes a message's
        index. The PROBLEM of one that cannot be read ends with all its bytes.

        Raises RegistryError where a schema cannot be fetched.
        """
        data = pa.array(messages, pa.binary()).fill_null(b"")
        groups = self._groups(data, self._sought) if len(data) else [(np.zeros(0, int), "")]
        parts = [part for rows, raw in groups for part in self._converted(rows, raw)]
        rows = np.concatenate([kept for kept, _ in parts])
        tables = [batch.table for _, batch in parts]
        table = concat([decoded(table) for table in tables] if len(tables) > 1 else tables)
        if PROBLEM in table.column_names:
            problems = whole(table[PROBLEM])
            is_bad = problems.is_valid()
            bad = data.take(rows[numbers(is_bad)]).to_pylist()
            told = [
                f"{problem[:_LONGEST_COMPLAINT]}; base64:{b64encode(message).decode()}"
                for problem, message in zip(problems.drop_null().to_pylist(), bad, strict=True)
            ]
            problems = pc.replace_with_mask(problems, is_bad, pa.array(told, pa.string()))
            table = table.drop_columns(PROBLEM).append_column(PROBLEM, problems)
        doubts = {kind: text for _, batch in parts for kind, text in batch.doubts.items()}
        place = locate and (lambda row: locate(int(rows[row])))
        return Batch(table, place, len(data) - len(table), doubts)

    def column_names(self, messages: Sequence[bytes | None]) -> set[str]:
        """Those of our columns that have a value in some message, by whatever name."""
        kind, layout, found = self._needs.kind, self._layout, set()
        data = pa.array(messages, pa.binary()).fill_null(b"")
        for _, raw in self._groups(data, Sought.of(OUR_COLUMNS, kind, layout)):
            for name in OUR_COLUMNS if isinstance(raw, Raw) else ():
                with suppress(InputError):
                    there = Finder(raw, kind, layout).ours(name)  # type: ignore[arg-type]
                    if there and any(cell is not None for cell in as_list(there.column)):
                        found.add(name)
        return found

    @cached_property
    def _registry(self) -> Registry:
        return Registry(self._format.registry or "")

    def _groups(self, data: pa.Array, wanted: Sought) -> Iterator[Group]:
        rows = np.arange(len(data))
        if self._format.name != "confluent":
            schema = self._format.schemas.get(None)
            yield from (
                self._avro(data, rows, 0, WriterSchema(schema), wanted)
                if schema
                else _json(data, rows, wanted)
            )
            return
        offsets, content = text_bytes(data)
        is_framed = np.diff(offsets) >= _FRAME
        is_framed[is_framed] = content[offsets[:-1][is_framed]] == 0
        if not is_framed.all():
            yield (
                rows[~is_framed],
                self._undecoded("it does not start with a zero byte and a schema id"),
            )
        rows = rows[is_framed]
        ids = content[offsets[rows, None] + np.arange(1, _FRAME)].view(">u4").ravel()
        order = np.argsort(ids, kind="stable")
        for chosen in np.split(order, np.flatnonzero(np.diff(ids[order])) + 1) if len(ids) else ():
            schema_id, alike = int(ids[chosen[0]]), rows[chosen]
            writer = self._writer_schema(schema_id)
            if writer is None:
                yield alike, self._undecoded(f"no schema is given for the id {schema_id}")
            elif writer.type == "AVRO":
                yield from self._avro(data, alike, _FRAME, writer, wanted)
            elif writer.type == "JSON":
                yield from _json(
                    pc.binary_replace_slice(data.take(alike), 0, _FRAME, b""), alike, wanted
                )
            else:
                yield alike, self._undecoded(f"its schema is {writer.type}, not Avro or JSON")

    def _writer_schema(self, schema_id: int) -> WriterSchema | None:
        given = self._format.schemas
        if schema_id not in given and self._format.registry:
            return self._registry.schema(schema_id)
        text = given.get(schema_id) or given.get(None)
        return WriterSchema(text) if text else None

    def _avro(
        self, data: pa.Array, rows: Array, skipped: int, writer: WriterSchema, wanted: Sought
    ) -> Iterator[Group]:
        from delayed_ops.io.formats.avro_decoder import padded

        offsets, content = text_bytes(data)
        blocks = np.column_stack([offsets[rows] + skipped, offsets[rows + 1], np.ones_like(rows)])
        try:
            decoder = _decoder(writer.text, wanted, writer.references)
            if wanted is self._sought and decoder not in self._checked:
                check_columns(Raw(decoder.sample(), 0), self._needs, self._layout)
                self._checked.add(decoder)
            columns, verdicts = decoder.decode(padded([content]), blocks)
        except Exception as error:
            yield rows, self._undecoded(error)
            return
        misfits, earlier = rows[verdicts != 0], self._format.earlier
        if len(misfits) < len(rows):
            yield rows[verdicts == 0], Raw(columns, len(rows) - len(misfits))
        if len(misfits) and earlier and earlier != writer.text:
            yield from self._avro(data, misfits, skipped, WriterSchema(earlier), wanted)
        elif len(misfits):
            yield misfits, self._undecoded("its bytes do not fit the schema")

    def _converted(self, rows: Array, raw: Raw | str) -> Iterator[tuple[Array, Batch]]:
        """Batches, each with the indices of its messages."""
        needs, layout = self._needs, self._layout
        if isinstance(raw, str):
            bad = {"learner_id": pa.nulls(len(rows), "string"), PROBLEM: pa.repeat(raw, len(rows))}
            empty = to_batch(Raw({}, len(rows), form="json"), needs, AS_NAMED).table
            columns = dict(zip(empty.column_names, empty.columns, strict=True)) | bad
            yield rows, Batch(pa.table({n: c for n, c in columns.items() if n != UNNAMED}))
            return
        try:
            numbered = replace(raw, columns={**raw.columns, _INDEX: arrow(rows)})
            kept = filtered(numbered, needs.kind, layout, strict=False)
            batch = converted(kept, needs, layout, strict=False)
        except Exception as error:  # Some message spoils the others, or all are alike.
            if len(rows) == 1 or isinstance(error, InputError):
                yield from self._converted(rows, self._undecoded(error))
                return
            for half in (
                np.arange(len(rows)) < len(rows) // 2,
                np.arange(len(rows)) >= len(rows) // 2,
            ):
                yield from self._converted(rows[half], raw.only(half))
        else:
            yield numbers(kept.columns[_INDEX]), batch

    def _undecoded(self, cause: Exception | str) -> str:
        text = f"cannot be decoded as {self._format.name}: {str(cause) or type(cause).__name__}"
        return text.encode(errors="replace").decode()


def _decoder(schema: str, wanted: Sought | None, references: tuple[str, ...] = ()) -> Any:
    from delayed_ops.io.formats.avro_decoder import decoder_for  # It loads the compiler.

    return decoder_for(schema, wanted, references)


def _json(data: pa.Array, rows: Array, wanted: Sought) -> Iterator[Group]:
    try:
        texts = data.cast(pa.string())
    except pa.ArrowInvalid:
        texts = pa.array(map(_text_of, data.to_pylist()), pa.string())
    if pc.starts_with(texts, "\ufeff").true_count:
        texts = pc.utf8_ltrim(texts, "\ufeff")
    raw = json_lines.objects(texts, wanted)
    is_sound = np.ones(len(rows), bool)
    is_sound[list(raw.problems)] = False
    yield rows[is_sound], raw.only(is_sound)
    by_fault: dict[str, list[int]] = {}
    for row, problem in raw.problems.items():
        by_fault.setdefault(problem.partition(": ")[0], []).append(row)
    for fault, alike in by_fault.items():
        yield rows[alike], f"cannot be decoded as json: {fault}"


def _text_of(message: bytes) -> str:
    with suppress(UnicodeError):
        return message.decode()
    return ""
