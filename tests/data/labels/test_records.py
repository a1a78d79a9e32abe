import pytest

from neural_harmonics import HarmonicsError
from neural_harmonics.data.labels.records import read_records


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_line_separator_inside_a_value_ends_no_record(tmp_path, encoding):
    (path := tmp_path / "t.jsonl").write_bytes('{"path": "é\u2028"}\r\n\r\n'.encode(encoding))
    assert [row.cells for row in read_records(path)] == [["path"], ["é\u2028"]]


@pytest.mark.parametrize(
    ("content", "cause"),
    [(b'[{"path": "\\ud83d"}]', "half a character"), (b'[{"path": "\xe9"}]', "not UTF-8")],
)
def test_what_is_not_text_is_named(tmp_path, content, cause):
    (path := tmp_path / "t.json").write_bytes(content)
    with pytest.raises(HarmonicsError, match=cause):
        read_records(path)


@pytest.mark.parametrize("name", ["t.json", "t.jsonl"])
@pytest.mark.parametrize(
    "text", ['[{"path": "a"},\n{"path": "b"}]', '{"path": "a"}\n{"path": "b"}']
)
def test_a_list_or_lines_may_have_either_suffix(tmp_path, name, text):
    (path := tmp_path / name).write_text(text)
    assert [row.cells for row in read_records(path)] == [["path"], ["a"], ["b"]]
    path.write_text(text.replace('"b"', '"b",'))
    with pytest.raises(HarmonicsError, match="not JSON at line 2"):
        read_records(path)
