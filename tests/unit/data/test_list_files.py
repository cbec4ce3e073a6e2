import csv
import io
import json
import os
import zipfile

import pytest
from arro3.core import Array, DataType, Table
from arro3.io import write_parquet
from hypothesis import given, settings
from hypothesis import strategies as st

from afield import AfieldError
from afield.config.reading import LabelledReadOptions
from afield.data.csv_cells import escape_formula, unescape_formula
from afield.data.list_files import read_list
from afield.data.sources import read_images, read_labelled
from afield.data.table_writer import format_list_file
from tests.support.trees import get_labels_by_path, write_files

EXPECTED = {"Real World/a b.jpg": "007", "x,y.jpg": "NA"}


def write_xlsx(path, *sheets, merged="Z1:Z1"):
    """Write the smallest workbook that readers accept."""

    def format_row(row):
        text_cell, number_cell = '<c t="inlineStr"><is><t>{}</t></is></c>', "<c><v>{}</v></c>"
        return "<row>" + "".join((text_cell if isinstance(v, str) else number_cell).format(v) for v in row) + "</row>"

    numbers = range(len(sheets))
    entries = "".join(f'<sheet name="s{n}" sheetId="{n + 1}" r:id="r{n}"/>' for n in numbers)
    schema = "http://schemas.openxmlformats.org/officeDocument/2006/relationships"
    links = "".join(f'<Relationship Id="r{n}" Type="{schema}/worksheet" Target="worksheets/{n}.xml"/>' for n in numbers)
    root_link = f'<Relationship Id="r" Type="{schema}/officeDocument" Target="xl/workbook.xml"/>'
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("_rels/.rels", f"<Relationships>{root_link}</Relationships>")
        archive.writestr("xl/workbook.xml", f'<workbook xmlns:r="{schema}"><sheets>{entries}</sheets></workbook>')
        archive.writestr("xl/_rels/workbook.xml.rels", f"<Relationships>{links}</Relationships>")
        for number, rows in enumerate(sheets):
            cells = f"<sheetData>{''.join(map(format_row, rows))}</sheetData>"
            merges = f'<mergeCells><mergeCell ref="{merged}"/></mergeCells>'
            archive.writestr(f"xl/worksheets/{number}.xml", f"<worksheet>{cells}{merges}</worksheet>")
    return path


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.csv", 'path,label\nReal World/a b.jpg,007\n"x,y.jpg",NA\n'),
        ("a.csv", '\ufeffPath,LABEL\r\n\r\nReal World/a b.jpg,007\r\n,\r\n"x,y.jpg",NA\r\n'),
        ("a.csv", 'class;notes;File Name\n007;"two\nlines";Real World\\a b.jpg\nNA;5" wide;x,y.jpg'),
        ("a.tsv", "id\timage\tcategory\n1\tReal World/a b.jpg\t007\n2\tx,y.jpg\tNA\n"),
        ("a.csv", 'Images,\n\n path , label \nReal World/a b.jpg , 007\npath,label\n"x,y.jpg" , NA,\n'),
        ("a.csv", 'image_id,label\na b,007\n"x,y",NA\n'),
        ("a.csv", 'filename,NA,007\nReal World/a b.jpg,0,1\n"x,y.jpg",1.0,0.0\n'),
        ("a.csv", 'filename,NA,remarks,007\nReal World/a b.jpg,,dark,TRUE\n"x,y.jpg",1,sharp,0\n'),
        ("a.txt", "Real World/a b.jpg 007\nx,y.jpg NA\n"),
        ("a.csv", 'Real World/a b.jpg,007\r"x,y.jpg",NA\r'),
        ("a.jsonl", '{"image": "Real World/a b.jpg", "label": "007"}\r\n\n{"label": ["NA"], "image": "x,y.jpg"}'),
        ("a.json", json.dumps([{"path": path, "label": label} for path, label in EXPECTED.items()], indent=1)),
    ],
)
def test_lists_as_people_save_them(tmp_path, name, text):
    write_files(tmp_path, *EXPECTED, contents={name: text})
    assert get_labels_by_path(tmp_path / name) == EXPECTED
    assert read_images(tmp_path / name).items == [str(tmp_path / path) for path in EXPECTED]


def test_a_spreadsheet(tmp_path):
    write_files(tmp_path, "images/1.jpg", "images/2.jpg")
    rows = [["Photos of May"], [], ["ID", "Class"], [1, "007"], [2, 3]]
    workbook = write_xlsx(tmp_path / "a.xlsx", [["Notes"]], rows)
    assert get_labels_by_path(workbook) == {"images/1.jpg": "007", "images/2.jpg": "3"}
    write_xlsx(workbook, [["image", "label"], [1, "cat"], [2]], merged="B2:B3")
    assert read_labelled(workbook).labels == ["cat", "cat"]
    with pytest.raises(AfieldError, match="several sheets of images: s0, s1"):
        read_images(write_xlsx(workbook, rows, rows))


def test_parquet_with_paths_or_with_embedded_images_and_class_names(tmp_path):
    write_files(tmp_path, "a.jpg")
    columns = {"image": Array(["a.jpg"], DataType.string()), "label": Array([1], DataType.int64())}
    write_parquet(Table.from_pydict(columns), tmp_path / "a.parquet")
    assert get_labels_by_path(tmp_path / "a.parquet") == {"a.jpg": "1"}
    columns["image"] = Array([b"content"], DataType.binary())
    metadata = {"huggingface": json.dumps({"info": {"features": {"label": {"names": ["cat", "dog"]}}}})}
    write_parquet(Table.from_pydict(columns, metadata=metadata), tmp_path / "a.parquet")
    labelled = read_labelled(tmp_path / "a.parquet")
    assert (labelled.images.items, labelled.labels) == ([b"content"], ["dog"])


def test_column_options_settle_other_names_and_later_lists_may_have_the_standard_ones(tmp_path):
    contents = {"a.csv": "path,ref,label,Dx\nabsent.jpg,a.jpg,wrong,cat\n", "groups.csv": "path,label\nb.jpg,dog\n"}
    write_files(tmp_path, "a.jpg", "b.jpg", contents=contents)
    options = LabelledReadOptions(path_column="ref", label_column="dx")
    assert read_labelled([tmp_path / name for name in contents], None, options).labels == ["cat", "dog"]
    with pytest.raises(AfieldError, match="no column named 'dx'"):
        get_labels_by_path(tmp_path / "groups.csv", label_column="dx")


def test_ids_written_as_floats_and_labels_with_other_spaces(tmp_path):
    write_files(tmp_path, "x/7.jpg", "x/8.png", contents={"a.csv": "id,label\n7.0,red fox\n8.0,Red\xa0fox\n"})
    labels = get_labels_by_path(tmp_path / "a.csv")
    assert labels["x/7.jpg"] == labels["x/8.png"]


def test_a_split_column_divides_a_list(tmp_path):
    write_files(tmp_path, "a.jpg", "b.jpg", contents={"a.csv": "path,label,split\na.jpg,cat,train\nb.jpg,dog,Test\n"})
    assert get_labels_by_path(tmp_path / "a.csv", split="train") == {"a.jpg": "cat"}
    assert get_labels_by_path(tmp_path / "a.csv", split="test") == {"b.jpg": "dog"}


@pytest.mark.parametrize("text", ["a.jpg,cat,x\nb.jpg,,x\n", "a.jpg cat\nb.jpg\n", "a.jpg\tcat\nb.jpg\t\tx"])
def test_a_row_with_an_empty_label_is_skipped_with_a_warning(tmp_path, caplog, text):
    write_files(tmp_path, "a.jpg", "b.jpg", contents={"a.csv": text})
    assert get_labels_by_path(tmp_path / "a.csv") == {"a.jpg": "cat"}
    assert "1 row with no label, first on line 2" in caplog.text


def test_a_list_that_afield_wrote_is_read_back_whatever_the_names(tmp_path):
    expected = {os.fsdecode(b"caf\xe9.jpg"): "=1+1", '-a "b",.jpg': "é"}
    rows = [(str(write_files(tmp_path, path) / path), label) for path, label in expected.items()]
    (file := tmp_path / "groups.csv").write_bytes(format_list_file(file, ["path", "label"], rows))
    assert get_labels_by_path(file) == expected


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", "path,label\na.jpg,x\n\ngone.jpg,y\n", r"a\.csv, line 4.*gone\.jpg"),
        ("a.csv", "path,label\na.jpg,x,y\n", "line 2: more cells"),
        ("a.csv", "path,kind\na.jpg,x\n", "no column named 'label'.*path, kind.*--label-column"),
        ("a.csv", "path,class,category\na.jpg,x,y\n", "several label columns: class, category"),
        ("a.csv", "path,cat,dog\na.jpg,1,0\na.jpg,0,1\na.jpg,#N/A,1\n", "line 4: expected 0 or 1 in .* 'cat'"),
        ("a.csv", "path,dx,dark,blurred\na.jpg,x,0,0\na.jpg,y,1,0\n", "--label-column"),
        ("a.csv", "ref,label\na.jpg,x\n", "header path,label.*--path-column"),
        ("a.csv", "id,label\nb,x\n", r"'b' matches several files: x/b\.jpg, y/b\.jpg"),
        ("a.csv", "filename,class,xmin\na.jpg,x,0\na.jpg,y,9\n", "detection boxes.*several labels: x, y"),
        ("a.csv", "path,label\na.jpg,é\n".encode("utf-16"), "CSV UTF-8"),
        ("a.csv", "path,label\na.jpg,é\n".encode("cp1252"), "line 2.*CSV UTF-8"),
        ("a.csv", 'path,label\na.jpg,"x\na.jpg,y\n', "line 2: a quote is not closed"),
        ("a.csv", 'path,label,note\na.jpg,x,\na.jpg,x,"open\na.jpg,y,\n', "line 3: a quote is not closed"),
        ("a.csv", 'path,label,note\na.jpg,x,"open\na.jpg,y,5"\n', "line 2: a quote is not closed"),
        ("a.csv", 'path,label,note\na.jpg,x,"open', "line 2: a quote is not closed"),
        ("a.csv", 'a.jpg,x\na.jpg,"y\n', "line 2: a quote is not closed"),
        ("a.csv", "", "no images"),
        ("a.jsonl", '{"path": "a.jpg", "label": "x"}\n{"path": \n', "line 2: invalid JSON"),
        ("a.jsonl", '{"path": "a.jpg", "label": ["x", "y"]}', "line 1 has several labels"),
        ("a.json", '{"images": [], "annotations": []}', "COCO format"),
        ("a.xlsx", "PK", "not a readable spreadsheet"),
        ("a.parquet", "PAR1", "not a readable Parquet"),
        ("a.tar.gz", "", "Extract it"),
    ],
)
def test_a_malformed_list_names_its_fault(tmp_path, name, content, message):
    write_files(tmp_path, "a.jpg", "x/b.jpg", "y/b.jpg", contents={name: content})
    with pytest.raises(AfieldError, match=message):
        read_labelled(tmp_path / name)


@settings(derandomize=True, deadline=None)
@given(st.text("'=+-@\t a"))
def test_escaping_is_reversible(cell):
    assert unescape_formula(escape_formula(cell)) == cell
    assert not escape_formula(cell).startswith(("=", "+", "-", "@", "\t"))


CELLS = st.text('ab犬 ,;|"#0', max_size=6).map(str.strip)
NOTES = st.text('a ,;"\n', max_size=6)


@settings(derandomize=True, deadline=None, max_examples=300)
@given(
    rows=st.lists(st.tuples(CELLS.map("{}x.jpg".format), CELLS, NOTES), min_size=1, max_size=4),
    order=st.permutations(range(3)),
    delimiter=st.sampled_from(",;\t|"),
    terminator=st.sampled_from(["\n", "\r\n"]),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    preamble=st.sampled_from(["", "\ufeff", "Images\n\n"]),
)
def test_any_well_formed_table_gives_its_rows(tmp_path_factory, rows, order, delimiter, terminator, quoting, preamble):
    writer = csv.writer(text := io.StringIO(), delimiter=delimiter, lineterminator=terminator, quoting=quoting)
    writer.writerows([row[index] for index in order] for row in [("File name", "Class", "notes"), *rows])
    (file := tmp_path_factory.getbasetemp() / "table.csv").write_bytes((preamble + text.getvalue()).encode())
    actual = [(row.cells["path"], row.cells["label"]) for row in read_list(str(file), ["path", "label"])]
    assert actual == [row[:2] for row in rows]


FRAGMENTS = st.sampled_from(
    ["path", "label", "a.jpg", "a", "0", *'",;\t \n\r#{}[]:\0\udce9', '{"path": "a.jpg", "label": ', "path,label\n"]
)


@settings(derandomize=True, deadline=None, max_examples=500)
@given(st.lists(FRAGMENTS, max_size=12).map("".join), st.sampled_from(["a.csv", "a.jsonl", "a.json"]))
def test_any_text_gives_existing_files_and_labels_from_the_text_or_an_error(tmp_path_factory, text, name):
    root = write_files(tmp_path_factory.getbasetemp() / "fuzz", "a.jpg", contents={name: text})
    try:
        labelled = read_labelled(root / name)
    except AfieldError:
        return
    assert set(labelled.images.items) == {str(root / "a.jpg")}
    assert all(label and set(label) <= set(text) for label in labelled.labels)
