"""The header's patient field: masking its name in annotations, and whether it identifies a person."""

import pytest
from support.labelled import write_annotated_edf

import ictaflow
from ictaflow.io.patient import Patient


def mask_text(description, text):
    return Patient(description).mask_name([text])[0]


@pytest.mark.parametrize(
    "spellings",
    [
        ("Müller", "Mueller", "MULLER", "Mu\u0308ller"),
        ("Strauß", "Strauss"),
        ("Søren", "Soeren", "Soren", "Sören"),
        ("Håkon", "Haakon", "Hakon"),
        ("Wałęsa", "Walesa"),
        ("Yıldız", "YILDIZ"),  # noqa: RUF001
        ("Đorđević", "Djordjevic", "Ђорђевић"),
        ("Þórður", "Thordur"),
        ("Михайлов", "Mikhaylov", "Mihajlow"),
        ("Παπαδόπουλος", "Papadopoulos"),
    ],
)
def test_name_is_masked_in_every_spelling(spellings):
    for in_header in spellings:
        assert {mask_text(f"4711 F {in_header}", f"{name} awake") for name in spellings} == {"X awake"}


@pytest.mark.parametrize("header_encoding", ["latin-1", "utf-8"])
@pytest.mark.parametrize(
    ("name", "encoding"),
    [
        ("Jörg Müller", "utf-8"),
        ("Jörg Müller", "cp1252"),
        ("Jörg Müller", "cp850"),
        ("Paweł Wałęsa", "cp1250"),
        ("Анна Иванова", "cp1251"),
        ("Анна Иванова", "koi8_r"),
        ("Ayşe Doğan", "cp1254"),
        ("山田 太郎", "shift_jis"),
        ("欧阳 小明", "gbk"),
    ],
)
def test_name_is_masked_in_every_encoding(name, encoding, header_encoding):
    description = f"4711 F {name.replace(' ', '_')}".encode(encoding).decode(
        header_encoding, "surrogateescape"
    )
    assert mask_text(description, f"{name}: sz onset") == "X X: sz onset"


@pytest.mark.parametrize(
    ("description", "text", "expected"),
    [
        ("Miller_Ann", "Frau Millers Tochter, Anns Arm", "Frau X Tochter, X Arm"),
        ("Kowalski", "matka Kowalskiego", "matka X"),
        ("AnnMiller", "Mrs Miller", "Mrs X"),
        ("M?ller", "Frau Müller", "Frau X"),
        ("山田太郎", "山田さん発作", "Xさん発作"),
    ],
)
def test_inflected_or_partial_name_is_masked(description, text, expected):
    assert mask_text(description, text) == expected


@pytest.mark.parametrize("description", ["Léon_Noé", "Noe_Ann", "Seizure_study_1", "Anfal_Toni", "X X X X"])
def test_label_words_are_not_masked(description):
    text = "no seizure, an annotation, light on, tonic, Anfall, Anfalls"
    assert mask_text(description, text) == text


def test_check_omits_name_from_utf8_header(tmp_path):
    path = write_annotated_edf(tmp_path / "p1/a.edf", [(5, None, "Joerg Müller wach"), (50, 20, "seizure")])
    content = path.read_bytes()
    path.write_bytes(content[:8] + "4711 M X Müller_Jörg".encode().ljust(80) + content[88:])
    assert "X X wach" in str(ictaflow.check(tmp_path)["texts"])


@pytest.mark.parametrize(
    "description",
    [
        *("X X X EMU_Bed3", "Room 12", "ICU-4", "Station3_Bett2", "BED3 X X X", "Video EEG A", "X X X BedA"),
        *("X F X EMUBED3", "X M 01-JAN-1900 Zimmer_4", "Amp 1234567", "Aurora 4", "X X X K7", "X X X 12"),
        *("X M X X Age:42", "X X 00-000-0000 X", "0000000 X X X"),
    ],
)
def test_patient_is_not_identified_without_evidence_of_a_person(description):
    assert not Patient(description).is_identified


def test_bare_code_tells_patients_apart_but_a_bed_does_not():
    assert "" != Patient("PN00 X X X").key != Patient("PN01 X X X").key
    assert Patient("X X X EMU_Bed3").key == Patient("X X X X").key == ""


@pytest.mark.parametrize(
    "description",
    [
        *("X X X Ann_Miller", "12 X X Bedford", "X X 02-MAY-1951 Bed3", "1951-05-02", "4711032 X X Room_12"),
        *("p7 F X X", "aaaaapks M 01-JAN-0000 aaaaapks Age:42", "sub-01 X X X", "山田太郎", "Zoë Müller"),
    ],
)
def test_key_is_set_for_a_person(description):
    assert Patient(description).is_identified and len(Patient(description).key) == 8
