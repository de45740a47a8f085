import contextlib
import json
import random

import pytest

from delayed_ops.errors import InputError
from delayed_ops.io.formats import delimited, json_lines, text
from tests.io.logs import START, decisions, read, splits, write_log

HEADER = "decision_id,event_time,arm,probability\n"
CSV = HEADER + "007,2026-01-02T10:00:00Z,café,0.5\n7,2026-01-02T10:00:00Z,b,\n"
ROWS = [
    {
        "learner_id": "default",
        "decision_id": name,
        "event_time": START,
        "arm": arm,
        "probability": chance,
    }
    for name, arm, chance in (("007", "café", 0.5), ("7", "b", None))
]
JSONL = "".join(json.dumps(row, default=str, ensure_ascii=False) + "\n" for row in ROWS)


@pytest.fixture(params=[13, 1 << 20], autouse=True)
def chunk_bytes(request, monkeypatch):
    monkeypatch.setattr(text, "CHUNK_BYTES", request.param)
    monkeypatch.setattr(json_lines, "FEW_ROWS", 0 if request.param > 300 else 200)


@pytest.fixture
def saved(tmp_path):
    def save(content, extension="csv"):
        path = tmp_path / f"log.{extension}"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return save


CSV_FORMS = {
    "windows": "\ufeff" + CSV.replace("\n", "\r\n") + "\x1a",
    "old mac": CSV.replace("\n", "\r"),
    "no last line break": CSV.rstrip(),
    "german excel": "sep=;\n" + CSV.replace(",", ";").replace("0.5", "0,5"),
    "tabs": CSV.replace(",", "\t"),
    "titles": "Decisions, by arm\n\n,,,\n" + CSV,
    "empty rows": CSV.replace("\n7", "\n,,,\n\n7") + ",,,\n \n",
    "padded": CSV.replace(",", " , "),
    "quoted": '"' + CSV.replace(",", '","').replace("\n", '"\n"')[:-1],
    "empty columns": CSV.replace("\n", ",,\n"),
    "comma after each row": HEADER + CSV.removeprefix(HEADER).replace("\n", ",\n"),
    "headings": CSV.replace(HEADER, "Decision ID,EVENT_TIME,Arm,Probability\n"),
    "files joined": CSV.replace("\n7", "\n\ufeff" + HEADER + "7"),
    "notes": CSV.replace("ty\n", "ty,note\n")
    .replace("5\n", '5,"a\n\n""b"",c"\n')
    .replace("b,\n", 'b,,5" nail\n'),
}
JSONL_FORMS = {
    "windows": "\ufeff" + JSONL.replace("\n", "\r\n"),
    "blank lines": "\n" + JSONL.replace("\n", "\n \n"),
    "no last line break": JSONL.rstrip(),
    "nulls left out": JSONL.replace(', "probability": null', ""),
    "mixed types": JSONL.replace('"7"', "7").replace("0.5", '"0.5"'),
    "two spellings": JSONL.replace("event_time", "eventTime", 1),
    "an array": json.dumps(ROWS, default=str),
    "an indented array": json.dumps(ROWS, default=str, indent=2),
    "indented objects": "\n".join(json.dumps(row, default=str, indent=2) for row in ROWS),
    "back to back": JSONL.replace("\n", ""),
    "back to back on a line": JSONL.replace("\n", "", 1),
    "unused keys": JSONL.replace("{", '{"x": {"loss": [1, "a\u2028"]}, '),
}


@pytest.mark.parametrize("form", CSV_FORMS)
def test_csv_as_it_is_saved(saved, form):
    assert read(saved(CSV_FORMS[form])) == (ROWS, {})


@pytest.mark.parametrize("form", JSONL_FORMS)
def test_json_lines_as_they_are_saved(saved, form):
    assert read(saved(JSONL_FORMS[form], "jsonl")) == (ROWS, {})


@pytest.mark.parametrize(("encoding", "line"), [("cp1252", 2), ("utf-16", 1), ("utf-16-le", 2)])
def test_other_encodings_need_naming(saved, encoding, line):
    path = saved(CSV.encode(encoding))
    with pytest.raises(InputError, match=rf"log\.csv: line {line} is not UTF-8.*--encoding"):
        read(path)
    assert read(path, encoding=encoding) == (ROWS, {})


@pytest.mark.parametrize(
    ("line", "problem"),
    [
        ("1,2026-01-02", "2 cells and the header 4"),
        ("1,2026-01-02,a,0,5", "5 cells and the header 4"),
        ('1,2026-01-02,"a,0.5', "quote is not closed"),
        ("1,soon,a,0.5", "event_time is 'soon'"),
        ("1,2026-01-02,a,#DIV/0!", "probability is '#DIV/0!'"),
    ],
)
def test_a_bad_csv_row_is_rejected_with_its_line(saved, line, problem):
    good, bad = read(saved("Title\n" + CSV.replace("\n7", f"\n{line}\n7") + line + "\n"))
    assert (good, list(bad)) == (ROWS, ["line 4", "line 6"])
    assert problem in bad["line 4"]


def test_lines_are_counted_through_quoted_line_breaks(saved):
    good, bad = read(saved(CSV + '8,2026-01-02,"x\ny",1\nbad\n'))
    assert (good[2]["arm"], list(bad)) == ("x\ny", ["line 6"])


@pytest.mark.parametrize(
    "line", ["{broken", "null", "[1]", "{} 1", '{"arm": {}}', "[" * 100_000], ids=range(6)
)
def test_a_bad_json_line_is_rejected_with_its_line(saved, monkeypatch, line):
    monkeypatch.setattr(text, "CHUNK_BYTES", max(text.CHUNK_BYTES, len(line) // 10))
    good, bad = read(saved(JSONL.replace("\n", f"\n{line}\n", 1), "jsonl"))
    assert (good, list(bad)) == (ROWS, ["line 2"])


def test_a_fraction_among_whole_json_ids_is_not_cut_down(saved):
    rows = [{"decision_id": id, "event_time": "2026-01-02", "arm": "a"} for id in (1, 2, 3.5, 4)]
    good, bad = read(saved("".join(f"{json.dumps(row)}\n" for row in rows), "jsonl"))
    assert ([row["decision_id"] for row in good], list(bad)) == (["1", "2", "4"], ["line 3"])


def test_json_keys_that_first_come_late_are_read(saved, monkeypatch):
    monkeypatch.setattr(text, "HEAD_BYTES", 100)
    early = '{"decision_id": 1, "event_time": "2026-01-02", "arm": "2026-01-01"}\n' * 30
    late = '{"decision_id": 2, "event_time": "2026-01-02", "learner_id": "x", "p": {"q": 1}}\n'
    good, _ = read(saved(early + late, "jsonl"), fields={"probability": "p.q"})
    assert [(row["learner_id"], row["arm"], row.get("probability")) for row in good] == [
        ("default", "2026-01-01", None)
    ] * 30 + [("x", None, 1)]


@pytest.mark.parametrize("key", ["learnerId", "LEARNER_ID", "learner id"])
def test_a_late_json_key_may_have_any_spelling(saved, key):
    row = {"decision_id": 1, "event_time": "2026-01-02", "arm": "a"}
    good, _ = read(saved("\n".join(map(json.dumps, [row] * 30 + [row | {key: "x"}, row])), "jsonl"))
    assert [row["learner_id"] for row in good][-2] == "x"


@pytest.mark.parametrize("chunk_bytes", [1 << 20], indirect=True)
@pytest.mark.parametrize("extension", ["csv", "jsonl"])
def test_a_bad_line_leaves_the_others_to_the_library(tmp_path, monkeypatch, extension):
    rows = decisions(400)
    path, left_to_python = write_log(tmp_path / f"log.{extension}", rows), []
    lines = path.read_text().splitlines(keepends=True)
    path.write_text("".join([*lines[:21], "broken\n", *lines[21:]]))
    for module, name in ((delimited._Header, "split"), (json_lines, "_values")):
        slow = getattr(module, name)
        monkeypatch.setattr(module, name, lambda *a, f=slow: left_to_python.append(a) or f(*a))
    good, bad = read(path)
    assert (good, list(bad)) == (rows, ["line 22"])
    assert 0 < len(left_to_python) < 30


@pytest.mark.parametrize(
    ("content", "extension", "message"),
    [
        (CSV[:-8], "csv", "cut short: line 3"),
        (JSONL[:-8], "jsonl", "cut short: line 2"),
        (CSV.replace("2026-01-02T10:00:00Z", "01/02/2026"), "csv", "line 2.*01/02.*--time-format"),
        (CSV.replace("2026-01-02T10:00:00Z", "1767348000"), "csv", "line 2.*--time-unit"),
        (CSV.replace("0.5", '"1,000"'), "csv", "line 2.*1,000.*--decimal"),
        ("Title\nid;at;item\n1;2;3\n", "csv", "no column decision_id.*there are: id, at, item"),
        ("1,2,3,4\n" + CSV, "csv", "line 1 looks like a row"),
        (json.dumps(ROWS, default=str)[:-1], "json", "cut short.*array has no end"),
        (json.dumps(ROWS, default=str, indent=1)[:-9], "json", "cut short or damaged at line 9"),
        ("one\ntwo\n", "json", "holds no JSON objects"),
    ],
)
def test_files_that_cannot_be_read(saved, content, extension, message):
    with pytest.raises(InputError, match=rf"log\.{extension}.*{message}"):
        read(saved(content, extension))


def test_a_line_past_the_limit_is_refused(saved, monkeypatch):
    monkeypatch.setattr(text, "MAX_LINE_CHARACTERS", 1000)
    with pytest.raises(InputError, match="line 4 is past the limit"):
        read(saved(CSV + "x" * 2000))


def test_quotes_that_never_pair_up_spoil_only_their_lines(saved, monkeypatch):
    monkeypatch.setattr(text, "CHUNK_BYTES", 1 << 20)
    good, bad = read(saved(CSV + 'a",b,"c\n' * 5000))
    assert (good, len(bad)) == (ROWS, 5000)


@pytest.mark.parametrize("extension", ["csv", "jsonl"])
def test_a_file_of_blank_lines_has_no_rows(saved, extension):
    assert splits(saved("\n \r\n", extension)) == []


@pytest.mark.parametrize("chunk_bytes", [300], indirect=True)
@pytest.mark.parametrize("extension", ["csv", "jsonl"])
def test_damaged_text_reads_the_same_with_either_parser(tmp_path, monkeypatch, extension):
    path = write_log(tmp_path / f"log.{extension}", decisions(5))
    whole, rng = path.read_bytes().decode(), random.Random(extension)
    pieces = ["", *'",\n\r {}[]:\\0.e-\0', "null", "\\udc00", "}\n{"]

    def outcome():
        with contextlib.suppress(InputError):
            good, bad = read(path)
            return [{key: value for key, value in row.items() if value} for row in good], bad

    def none_in_bulk(lines, rows, header, positions):
        return dict.fromkeys(positions, lines[:0]), rows[:0]

    for _ in range(80):
        damaged = whole
        for _ in range(rng.randint(1, 2)):
            at = rng.randrange(len(damaged))
            damaged = damaged[:at] + rng.choice(pieces) + damaged[at + rng.randrange(2) :]
        path.write_bytes(damaged.encode())
        with monkeypatch.context() as patch:
            patch.setattr(delimited, "_in_bulk", none_in_bulk)
            patch.setattr(json_lines, "FEW_ROWS", 0)
            other = outcome()
        assert outcome() == other, damaged
        assert other is None or len(other[0]) + len(other[1]) >= 3, damaged
