"""One reader for each input format, chosen for each file and loaded on first use."""

import os
from importlib import import_module
from typing import cast

from delayed_ops.errors import InputError
from delayed_ops.io.files import InputFile
from delayed_ops.io.formats.base import Log, Reader

_MODULES = {"jsonl": "json_lines", "csv": "delimited"}  # The others have their format's name.
_COMPRESSIONS = {".gz": "gzip", ".gzip": "gzip", ".bz2": "bz2", ".zst": "zstd", ".zstd": "zstd"}
_EXTENSIONS = {
    ".avro": "avro",
    **dict.fromkeys((".parquet", ".parq", ".pq"), "parquet"),
    **dict.fromkeys((".jsonl", ".ndjson", ".json"), "jsonl"),
    **dict.fromkeys((".csv", ".tsv"), "csv"),
}
_PACKED_STARTS = {b"\x1f\x8b": "gzip", b"BZh": "bz2", b"\x28\xb5\x2f\xfd": "zstd"}
_STARTS = {b"Obj\x01": "avro", b"PAR1": "parquet", b"{": "jsonl", b"[": "jsonl"}
_OTHER_STARTS = {b"ORC\n": "ORC", b"ORC\x11": "ORC", b"PK\x03\x04": "a ZIP archive or a workbook"}


def identify(file: InputFile, input_format: str | None) -> Log:
    """By the option, or else by the file's name, or else by its first bytes."""
    stem, extension = os.path.splitext(file.path.lower())
    if compression := _COMPRESSIONS.get(extension):
        extension = os.path.splitext(stem)[1]
    if extension in _EXTENSIONS:
        return Log(file, input_format or _EXTENSIONS[extension], compression)
    log = Log(file, "csv", compression or _by_start(Log(file, "csv"), _PACKED_STARTS))
    found = input_format or _by_start(log, _STARTS | _OTHER_STARTS) or "csv"
    if found in _OTHER_STARTS.values():
        raise InputError(f"it is {found}: export it as Parquet, Avro, JSON or CSV")
    return log._replace(format=found)


def reader_for(log: Log) -> Reader:
    return cast(Reader, import_module(f"{__name__}.{_MODULES.get(log.format, log.format)}"))


def _by_start(log: Log, starts: dict[bytes, str]) -> str | None:
    with log.open() as stream:
        head = stream.read(256).lstrip(b"\xef\xbb\xbf \t\r\n")
    return next((name for start, name in starts.items() if head.startswith(start)), None)
