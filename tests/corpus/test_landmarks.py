import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fidopt.contracts.errors import Refusal
from fidopt.corpus.landmarks import paired
from fidopt.imaging.landmarks import read_landmarks
from fidopt.imaging.point_files import PointFile, read_point_file

POINTS = [[1.5, -2.25, 3], [4, 5.5, -6.125]]
FCSV = "# Markups fiducial file version = 4.6\n# CoordinateSystem = {}\n# columns = id,x,y,z\n"
FCSV_ROWS = 'a,1.5,-2.25,3,0,0,0,1,1,1,0,AC,"a, b",\nb,4,5.5,-6.125,0,0,0,1,1,1,0,PC,,\n'
MARKUPS = {"markups": [{"coordinateSystem": "LPS", "controlPoints": [{"position": point} for point in POINTS]}]}


def read(tmp_path, text, dimension=3):
    (tmp_path / "points.csv").write_bytes(text.encode())
    return read_point_file(tmp_path / "points.csv", dimension)


@pytest.mark.parametrize(
    ("text", "convention"),
    [
        ("1.5,-2.25,3\n4,5.5,-6.125\n", None),
        ("\ufeffX,Y,Z\r\n1.5,-2.25,3\r\n\r\n4,5.5,-6.125", None),
        ("Landmarks of case 7, 2021\n\nx, y, z\n1.5, -2.25, 3\n4, 5.5, -6.125\n,,\n", None),
        ("Scan 1 of 2 in 2021\n1.5,-2.25,3\n4,5.5,-6.125\n", None),
        (" ,X,Y,Z\n1,1.5,-2.25,3\n2,4,5.5,-6.125\n", None),
        ("0,1.5,-2.25,3\n1,4,5.5,-6.125\n", None),
        (",0,1,2\n0,1.5,-2.25,3\n1,4,5.5,-6.125\n", None),
        ("0,1,2\n1.5,-2.25,3\n4,5.5,-6.125\n", None),
        ("sep=;\nx (mm);y (mm);z (mm)\n1,5;-2,25;3\n4;5,5;-6,125\n", None),
        ("1,5;-2,25;3\n4;5,5;-6,125\n", None),
        ('"1,5","-2,25","3"\n"4","5,5","-6,125"\n', None),
        ("1,5\t-2,25\t3\t\n4\t5,5\t-6,125\t\n", None),
        ("# a comment\n  1.5e0   -2.25 3\n  4   5.5 −6.125\n", None),
        ('"x" "y" "z"\n"1" 1.5 -2.25 3\n"2" 4 5.5 -6.125\n', None),
        ("# z y x\n3 -2.25 1.5\n-6.125 5.5 4\n", None),
        ("name,pos_z,pos_y,pos_x,rater\napex,3,-2.25,1.5,1\nbase,-6.125,5.5,4,1\n", None),
        ("x,y,z\n[mm],[mm],[mm]\n1.5,-2.25,3\n4,5.5,-6.125\n", None),
        ("apex,1.5,-2.25,3\nbase,4,5.5,-6.125\n", None),
        ("label,r,a,s,defined\nF-1,1.5,-2.25,3,1\nF-2,4,5.5,-6.125,1\n", "ras"),
        (FCSV.format(0) + FCSV_ROWS, "ras"),
        (FCSV.format("LPS") + FCSV_ROWS, "lps"),
        (json.dumps(MARKUPS), "lps"),
        ("point\n2\n1.5 -2.25 3\n4 5.5 -6.125\n", "lps"),
        ("index\n2\n1.5 -2.25 3\n4 5.5 -6.125\n", "voxel"),
    ],
)
def test_every_usual_spelling_gives_the_same_points(tmp_path, text, convention):
    file = read(tmp_path, text)
    assert (file.points.tolist(), file.convention) == (POINTS, convention)


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("", "No row"),
        ("1,2\n3,4\n", "No row"),
        ("1.5,2,3\n4,,6\n", "Line 2"),
        ("1.5,,3\n4,5,6\n", "Line 1"),
        ("NaN,NaN,NaN\n4,5,6\n", "Line 1"),
        ("x,y,z\n1,2,NaN\n4,5,6\n", 'Line 2 has "NaN"'),
        ("x,y,z\n#DIV/0!,2,3\n4,5,6\n", 'Line 2 has "#DIV/0!"'),
        ("1,2,3\n#N/A,#N/A,#N/A\n4,5,6\n", 'Line 2 has "#N/A"'),
        ("#WERT!;#WERT!;#WERT!\n4;5;6\n", "Line 1"),
        ("1,2,3\n#####,5,6\n", "Line 2"),
        ("x,y,z\ncm,cm,cm\n4,5,6\n", 'Line 2 has "cm"'),
        ("x,y,z\n1,5,2,5,3,5\n", "decimal commas"),
        ("1,5,2,5,3,5\n", "6 columns"),
        ("7,1,2,3\n9,4,5,6\n", "Add a header"),
        ("n,x,y\n1,2,3\n2,4,5\n", "must name each of x, y, z"),
        ("1.234;2,5;3\n", "group thousands"),
        ("point\n3\n1 2 3\n", "number of points"),
        ("1,2,3\n".encode("utf-16-le").decode(), "UTF-8"),
    ],
)
def test_what_is_ambiguous_or_incomplete_is_refused(tmp_path, text, said):
    with pytest.raises(Refusal, match=said):
        read(tmp_path, text)


@given(text=st.text('0123456789,;.\t\n -e"#xyz{', max_size=60), start=st.sampled_from(["", "x,y,z\n", "point\n", FCSV]))
def test_any_text_is_read_or_refused(tmp_path, text, start):
    try:
        points = read(tmp_path, start + text).points
    except Refusal:
        return
    assert points.shape[1] == 3


def build_pair(provider, fixed, moving, **source):
    for side, text in (("fixed", fixed), ("moving", moving)):
        turned = (0, -1, 0, 1, 0, 0, 0, 0, 1)
        image = provider.image(f"a/{side}.mha", np.zeros((10, 10, 10), "u1"), (1, 2, 3), (50, 60, 70), turned)
        provider.place(f"a/{side}.csv").write_text(text)
    layout = {
        f"{side}{kind}": f"{side}.{suffix}"
        for side in ("fixed", "moving")
        for kind, suffix in (("", "mha"), ("_landmarks", "csv"))
    }
    provider.describe(layout, source)
    return image


@pytest.mark.parametrize(
    ("text", "source"),
    [
        ("46,61,79", {}),
        ("-46,-61,79", {"landmarks": "RAS"}),
        ("1,2,3", {"landmarks": "voxel"}),
        ("2,3,4", {"landmarks": "voxel", "first_index": 1}),
        ("3,2,1", {"landmarks": "voxel", "landmark_order": "zyx"}),
        ("10,20,30", {"landmarks": "voxel", "landmark_scale": 0.1}),
        ("index\n1\n1 2 3", {}),
        (FCSV.format(0) + "a,-46,-61,79", {}),
    ],
)
def test_each_convention_ends_in_lps(provider, text, source):
    image = build_pair(provider, text, text, **source)
    points = read_landmarks(provider.build().cases[0].files["moving_landmarks"])
    np.testing.assert_allclose(points, [image.TransformIndexToPhysicalPoint((1, 2, 3))])


@pytest.mark.parametrize(
    ("moving", "source", "said"),
    [
        ("-46,-61,79", {}, 'moving.csv: Read as lps, 1 of its 1 points lie outside the image'),
        ("1,2,3", {}, 'All would be inside with "source.landmarks": "voxel"'),
        ("46,61,79\n46,61,78", {}, "1 landmarks and the moving image 2"),
        (FCSV.format(0) + "a,-46,-61,79", {"landmarks": "lps"}, 'its points are ras, but "source.landmarks" says lps'),
    ],
)  # fmt: skip
def test_landmarks_that_do_not_fit_are_refused(provider, moving, source, said):
    build_pair(provider, "46,61,79", moving, **source)
    assert said in provider.refusal()


def test_points_named_in_another_order_are_paired_by_name(provider):
    build_pair(provider, "name,x,y,z\napex,46,61,79\nbase,47,62,80", "name,x,y,z\nbase,47,62,81\napex,46,61,78")
    assert read_landmarks(provider.build().cases[0].files["moving_landmarks"])[:, 2].tolist() == [78, 81]


def markups(points, **keys):
    return json.dumps({"markups": [{"type": "Fiducial", "coordinateSystem": "LPS", "controlPoints": points} | keys]})


MITK = """<?xml version="1.0"?><point_set_file><point_set><time_series>
<point><id>0</id><x>46</x><y>61</y><z>79</z></point></time_series></point_set></point_set_file>"""


@pytest.mark.parametrize(
    ("text", "source"),
    [
        ("x (µm),y (µm),z (µm)\n46000,61000,79000", {}),
        ("x (um),y (um),z (um)\n46000,61000,79000", {"landmark_scale": 0.001}),
        ("x [cm] y [cm] z [cm]\n4.6 6.1 7.9", {}),
        ("# units: cm\n4.6,6.1,7.9", {}),
        ("x_px,y_px,z_px\n1,2,3", {}),
        ("x,y,z\nvoxel,voxel,voxel\n1,2,3", {}),
        ("x_ras,y_ras,z_ras\n-46,-61,79", {}),
        ("# coordinate system: RAS\n-46,-61,79", {}),
        ("index,axis-0,axis-1,axis-2\n0,3,2,1", {}),
        ("slice,row,col\n3,2,1", {}),
        (markups([{"position": [46000, 61000, 79000]}], coordinateUnits="um"), {}),
        (markups([{"position": [-4.6, -6.1, 7.9]}], coordinateUnits=["cm", "UCUM", "x"], coordinateSystem="RAS"), {}),
        ("# Fiducial List file a.fcsv\n# columns = label,x,y,z,sel,vis\nAC,-46,-61,79,1,1", {}),
        ('MNI Tag Point File\nVolumes = 1;\n% one point\n\nPoints =\n -46 -61 79 0 -1 -1 "the apex";\n', {}),
        (MITK, {}),
    ],
)
def test_what_a_file_says_of_its_unit_and_axes_is_used(provider, text, source):
    build_pair(provider, text, text, **source)
    np.testing.assert_allclose(read_landmarks(provider.build().cases[0].files["fixed_landmarks"]), [[46, 61, 79]])


@pytest.mark.parametrize(
    ("text", "source", "said"),
    [
        ("x (mm),y (mm),z (mm)\n1,2,3", {"landmarks": "voxel"}, "unit of length"),
        ("x (mm),y (mm),z (px)\n46,61,3", {}, "several units"),
        ("MNI Tag Point File\nVolumes = 2;\nPoints =\n1 2 3 4 5 6;", {}, "two volumes"),
        (markups([{"position": [46, 61, 79]}], type="ROI"), {}, "It holds ROI"),
        (markups([{"positionStatus": "undefined"}]), {}, "no point that is placed"),
    ],
)
def test_what_contradicts_itself_or_is_no_list_of_points_is_refused(provider, text, source, said):
    build_pair(provider, text, text, **source)
    assert said in provider.refusal()


@pytest.mark.parametrize(
    "moving",
    [
        markups([{"position": [0, 0, 0], "positionStatus": "undefined"}, {"position": [46, 61, 78]}]),
        markups([{"position": "", "positionStatus": "missing"}, {"position": [46, 61, 78]}]),
        markups([{"position": [47, 62, 80], "positionStatus": "preview"}, {"position": [46, 61, 78]}]),
        "label,l,p,s,defined\na,0,0,0,0\nb,46,61,78,1",
        "name,x,y,z,status\na,,,,skipped\nb,46,61,78,ok",
        FCSV.format("LPS") + "1,0,0,0,0,0,0,1,1,1,0,a,,,0,0\n2,46,61,78,0,0,0,1,1,1,0,b,,,2,0",
    ],
)
def test_a_point_that_is_not_placed_leaves_with_its_partner(provider, moving):
    build_pair(provider, "name,x,y,z\na,47,62,80\nb,46,61,79", moving)
    files = provider.build().cases[0].files
    assert [read_landmarks(files[f"{side}_landmarks"]).tolist() for side in ("fixed", "moving")] == [
        [[46, 61, 79]],
        [[46, 61, 78]],
    ]
    assert "not placed were left out of both images (a)" in provider.warnings


def pair_names(fixed, moving):
    """For each fixed point the moving row that it gets, and the warnings."""
    files = [PointFile(np.arange(len(names))[:, None] * [1.0, 1, 1], names=names) for names in (fixed, moving)]
    _, points, warnings = paired(*files)
    return points[:, 0].tolist(), " ".join(warnings)


@pytest.mark.parametrize(
    ("fixed", "moving", "rows", "warned"),
    [
        (("AC", "PC", "Left eye"), ("left_eye", "pc", "ac"), [2, 1, 0], ""),
        (("a", "A", "b"), ("b", "A", "a"), [2, 1, 0], ""),
        (("apex_fixed", "base_fixed"), ("base_moving", "apex_moving"), [1, 0], ""),
        (("F-1", "F-2"), ("F_1-1", "F_1-2"), [0, 1], ""),
        (("0", "1", "2"), ("1", "2", "3"), [0, 1, 2], ""),
        (("case7.tif", "case7.tif"), ("case8.tif", "case8.tif"), [0, 1], ""),
        (("AC", "splenium"), ("AC", "splenum"), [0, 1], '"splenium" with "splenum"'),
        (("F-1", "F-2", "F-4"), ("M-1", "M-2", "M-3"), [0, 1, 2], '"F-4" with "M-3"'),
    ],
)
def test_points_are_paired_as_their_names_say(fixed, moving, rows, warned):
    found, warnings = pair_names(fixed, moving)
    assert (found, bool(warnings)) == (rows, bool(warned)) and warned in warnings


@pytest.mark.parametrize(
    ("fixed", "moving", "said"),
    [
        (
            ("AC", "PC", "splenium"),
            ("splenum", "PC", "AC"),
            "fixed image has splenium. Only the moving image has splenum",
        ),
        (("AC", "genu"), ("AC", "pineal gland"), "fixed image has genu"),
        (("apex", "base"), ("Basis", "Spitze"), "moving image has Basis, Spitze"),
        (("F-1", "F-2"), ("M-2", "M-1"), "cannot be paired by name"),
        (("rib", "rib", "apex"), ("apex", "rib", "rib"), "Used twice: rib"),
        (("AC", "PC", "genu"), ("AC", "PC"), "Only the fixed image has genu"),
    ],
)
def test_names_that_do_not_meet_are_listed_and_never_guessed(fixed, moving, said):
    with pytest.raises(Refusal, match=said):
        pair_names(fixed, moving)


def test_row_numbers_without_a_header_pair_the_points(provider):
    build_pair(provider, "1,46,61,79\n2,47,62,80", "2,47,62,81\n1,46,61,78")
    assert read_landmarks(provider.build().cases[0].files["moving_landmarks"])[:, 2].tolist() == [78, 81]
