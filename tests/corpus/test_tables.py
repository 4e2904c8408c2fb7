import pytest

from fidopt.contracts.errors import Refusal
from fidopt.contracts.tables import read_table, values_of
from fidopt.corpus.export import case_set_of, export_cases
from tests.support.datasets import write_dataset

CLEAN = "case,centre,sex\n007,Köln,F\n012,Lyon,M\n120,Lyon,\n"
EXPECTED = {"centre": {"007": "Köln", "012": "Lyon", "120": "Lyon"}, "sex": {"007": "F", "012": "M"}}
SAVED = {
    "clean": CLEAN,
    "by Excel on Windows": "\ufeff" + CLEAN.replace(",", ";").replace("\n", "\r\n"),
    "with a hint at the separator": "sep=;\n" + CLEAN.replace(",", ";"),
    "with old Mac line ends": CLEAN.replace("\n", "\r"),
    "as BIDS": "participant_id\tcentre\tsex\nsub-007\tKöln\tF\nsub-012\tLyon\tM\nsub-120\tLyon\tn/a\n",
    "under a title": "Our cohort, 2026\n\n" + CLEAN,
    "under a padded title and a comment": "# exported, by hand, today\nOur cohort,,\n,,\n" + CLEAN + ",,\n",
    "with spaces and capitals": 'Case , Centre , SEX \n 007, "Köln", F\n012, Lyon , M\n120, lyon, NA\n',
    "with its zeros lost": CLEAN.replace("007", "7").replace("012", "12.0"),
    "with file names": "image,centre,sex\n007.nii.gz,Köln,F\n012.NII.GZ,Lyon,M\n120.nii.gz,Lyon\n",
    "with the case last": "centre|sex|case\nKöln|F|007\nLyon|M|012\nLyon||120\nOslo|F|500\n",
    "by pandas": ",id,centre,sex\n0,007,Köln,F\n1,012,Lyon,M\n2,120,Lyon,\n",
    "with row names": ",centre,sex\n007,Köln,F\n012,Lyon,M\n120,Lyon,\n",
    "with decimal commas": "id;psa;volume;centre;sex\n007;1,5;2,25;Köln;F\n012;3,5;1,5;Lyon;M\n120;1,1;1,2;Lyon;\n",
    "joined to a copy": CLEAN + CLEAN,
}


def groups_of(tmp_path, content, wanted=("centre", "sex")):
    path = tmp_path / "cases.csv"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    table = read_table(path, wanted)
    return {name: values_of(table.rows_of(["007", "012", "120"]), table.column(name)) for name in EXPECTED}


@pytest.mark.parametrize("wanted", [("centre", "sex"), ()])
@pytest.mark.parametrize("how", SAVED)
def test_a_table_reads_alike_however_it_was_saved(tmp_path, how, wanted):
    assert groups_of(tmp_path, SAVED[how], wanted) == EXPECTED


@pytest.mark.parametrize(
    ("content", "said"),
    [
        (CLEAN + "012,Oslo,M\n", "different rows for 012, on lines 3, 5"),
        (CLEAN.replace("Köln", "Köln, Süd"), "Line 2 of .* has 4 cells"),
        (CLEAN.replace("Köln", '"Köln'), "quotation marks"),
        (CLEAN.replace("centre", "center"), 'no column "centre". Did you mean "center"'),
        (CLEAN.replace("sex", "Centre"), 'two columns called "centre"'),
        (CLEAN.encode("cp1252"), "CSV UTF-8"),
        ("case,centre,sex\n", "needs a header"),
    ],
)
def test_an_ambiguous_table_is_refused_with_its_cause(tmp_path, content, said):
    with pytest.raises(Refusal, match=said):
        groups_of(tmp_path, content)


def test_an_id_that_fits_two_cases_goes_to_neither(tmp_path):
    (tmp_path / "cases.csv").write_text("case,centre\n7,Lyon\n")
    assert read_table(tmp_path / "cases.csv").rows_of(["07", "007"]) == {}


def describe(provider, **keys):
    source = {"layout": {"image": "image.nii.gz", "labels": "labels.nii.gz"}, "table": "cases.csv"}
    write_dataset(provider.folder, "segmentation", source=source, groups=["centre"], **keys)


def test_the_table_is_stored_outside_every_checksum_and_every_case_set(provider, tmp_path):
    write_dataset(provider.folder, "segmentation")
    plain = case_set_of(provider.build()).checksum
    describe(provider)
    provider.place("cases.csv").write_text("case,centre,sex\ncase_00,Lyon,F\ncase_01,Ghent,M\ncase_02,,F\n")
    provider.build()
    assert 'no "centre" in cases.csv' in provider.warnings
    assert provider.open().groups == {"centre": {"case_00": "Lyon", "case_01": "Ghent"}}
    assert export_cases(provider.open(), tmp_path / "set").checksum == plain
    assert not [file for file in (tmp_path / "set").rglob("*") if file.is_file() and b"Ghent" in file.read_bytes()]


def test_groups_and_a_corrected_table_need_no_images(provider, tmp_path):
    describe(provider, patients={"case_00": "p", "case_01": "p"})
    provider.place("cases.csv").write_text("participant_id,centre,sex\np,Lyon,F\n")
    assert "has no row for case_02" in provider.refusal()
    provider.place("cases.csv").write_text("participant_id,centre,sex\np,Lyon,F\ncase_02,Ghent,M\n")
    provider.build()
    for path in provider.folder.glob("case*"):
        path.rename(tmp_path / path.name)
    provider.edit(groups=["sex"])
    assert provider.build(None).groups == {"sex": {"case_00": "F", "case_01": "F", "case_02": "M"}}
    provider.edit(groups=["scanner"])
    assert "other columns" in provider.refusal(source=None)
    provider.place("cases.csv").write_text("case,scanner\np,A\ncase_02,B\n")
    assert provider.build(None).groups == {"scanner": {"case_00": "A", "case_01": "A", "case_02": "B"}}
