import pytest
from support import run_cli

import mugen_story as ms
from mugen_story import MugenStoryError
from mugen_story.hub_datasets.mugen.captions import attach_captions, read_captions

EXPECTED = [("a.1", 'Mugen hops, then "waits"; é'), ("7", "Mugen runs")]
EQUIVALENT_FILES = {
    "clean.csv": 'id,text\na.1,"Mugen hops, then ""waits""; é"\n7,Mugen runs\n',
    "excel.csv": '\ufeffsep=;\r\nID;Text\r\n;\r\na.1;"Mugen hops, then ""waits""; é"\r\n\r\n7;Mugen runs\r\n;\r\n',
    "titled.tsv": 'Mine, 2027\n\nCaption\tnote\tClip ID\nMugen hops, then "waits"; é\t\ta.1\n Mugen runs \tok\t7',
    "spaced.csv": ' id , text ,\na.1, "Mugen hops,\nthen ""waits""; é",\n 7 , Mugen runs,\n',
    "lines.jsonl": '\ufeff{"ID": "a.1", "Text": "Mugen hops, then \\"waits\\"; é"}\r\n\r\n'
    '{"caption": "Mugen runs", "id": 7}',
}


@pytest.mark.parametrize("name", EQUIVALENT_FILES)
def test_file_format_variants_parse_identically(name, tmp_path):
    (tmp_path / name).write_bytes(EQUIVALENT_FILES[name].encode())
    assert [caption[1:] for caption in read_captions(tmp_path / name)] == EXPECTED


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"id,text\n\na,Mugen hops, then waits\n", "Line 3 .* more cells"),
        (b'id,text\na,"Mugen hops\nb,Mugen waits\n', "Line 2 .* Check its quotes"),
        (b"a,Mugen hops\n", "no header"),
        (b"id,text,Text\n", "2 columns that could be the text"),
        (b"id,text\n", "no captions"),
        ("id,text\na,é".encode("cp1252"), "not UTF-8"),
        (b'{"id": "a", "text": "b"}\n{"id": "a"', "Line 2 .* not JSON"),
        (b'{"id": "a"}', "Line 1 .* has no `id` or no `text`"),
    ],
)
def test_malformed_file_error_names_cause(content, message, tmp_path):
    (tmp_path / "captions.csv").write_bytes(content)
    with pytest.raises(MugenStoryError, match=message):
        read_captions(tmp_path / "captions.csv")


def test_attach_captions_reports_captions_dropped_by_paper_filters(dataset, tmp_path, capsys):
    first, second = ms.load_mugen(dataset, "test", modalities="text")["id"][:2]
    texts = [
        "Mugen walks right and jumps.",
        "The hero walks right and jumps.",
        "Mugen walks onwards-and-upwards",
        "Mugen is on a box",
        "",
    ]
    (tmp_path / "c.csv").write_text("id,text\n" + "".join(f"{first},{text}\n" for text in texts))
    assert (
        run_cli("data", "attach-captions", dataset, tmp_path / "c.csv", tmp_path / "strict", "--paper-filters") is None
    )
    report = capsys.readouterr().out
    for line, reason in ((3, "not name Mugen"), (4, "3 words"), (5, "20 characters"), (6, "empty")):
        assert any(f"line {line}," in report_line and reason in report_line for report_line in report.splitlines())
    attach_captions(dataset, tmp_path / "c.csv", tmp_path / "all")
    for name, expected in (("strict", texts[:1]), ("all", texts[:4])):
        rows = {row["id"]: row["manual_texts"] for row in ms.load_mugen(tmp_path / name, "test", modalities="text")}
        assert (rows[first], rows[second]) == (expected, [])
    before, after = (
        ms.load_mugen(path, config="downsampled", modalities="episode") for path in (dataset, tmp_path / "all")
    )
    assert list(before) == list(after)


def test_unknown_id_error_names_id_and_line(dataset, tmp_path):
    (tmp_path / "c.csv").write_text("Title\nid;text\n\nghost;Mugen walks\n")
    with pytest.raises(MugenStoryError, match=r"Line 4 .* 'ghost'"):
        attach_captions(dataset, tmp_path / "c.csv", tmp_path / "out")
    assert not (tmp_path / "out").exists()
