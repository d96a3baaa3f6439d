"""The classification of label texts, and the pairing of labels into seizures."""

import pytest
from pydantic import ValidationError

from ictaflow.datasets.labels import Label, pair_labels
from ictaflow.datasets.vocabulary import LabelClass, LabelSettings, Vocabulary

TEXTS = {
    LabelClass.SEIZURE: """
        sz | Seizure | SEIZURE #3 | Seizure no. 3 | Sz2 | absence | GTCS | tcs | tonic-clonic | Tonic\u2013Clonic
        | focal to bilateral tonic-clonic | FIAS | focal impaired awareness | focal onset aware seizure | focal
        | generalised | myoclonic | atonic | epileptic spasms | status epilepticus | non-convulsive seizure | ictal
        | Seizure (left temporal, T3) | seizure from sleep | subclinical sz | seizure, no clinical signs | cpsz
        | typical absence | complex partial | generalized non-motor | Comment/Seizure | sz_foc_a_nm_behavior
        | automatisms | myoclonic jerk | hemiclonic | automotor | EPC | seizure event | Sz B
        | Note: Seizure | Seizure (Lt temp) | HV induced absence | CPS | Sz 2 CPS | TC
        | seizure@@EEG T3-Ref | sub-clinical seizure | infantile spasms
    """,
    LabelClass.ONSET: """
        sz_onset | Sz onset | SzOnset | SZSTART | seizure begins | Start of seizure | EEG onset | clinical onset
        | Sz 2 onset per reader | ictal onset | sz on | GTCS start | electrographic onset
        | Seizure start: staring, no response | SEIZSTART | startsz | ictalonset | tonic phase start
        | seizure onset@@EEG Fp1 | X seizure onset
    """,
    LabelClass.END: """
        sz_offset | Seizure end | seizureEnd | end of sz | seizure over | sz off | Seizure stopped | EEG offset
        | seizure end, post-ictal slowing | ENDSZ | offset | Offset 2 | SZ 1 OFF | ictal pattern ends
    """,
    LabelClass.SIGN_END: """
        generalized off | automatisms stop | tonic end | sz tonic phase end | convulsions stop | clonic jerks end
    """,
    LabelClass.NOT_SEIZURE: """
        bckg | artifact | Muscle artefact | sleep onset | stimulus_onset | interictal epileptiform discharge
        | Inter-ictal spikes | no seizure | No seizures | not a seizure | non-seizure | no clinical seizure
        | seizure-free | post-ictal | postictal start | pre-ictal | focal slowing | generalized spike-wave
        | absence of alpha | Sleep stage W | seizure onset zone | anti-seizure medication | BAD_ACQ_SKIP
        | without seizure | tonic REM | partial arousal | Photic 10 cps | ictal onset zone | NOTSZ
        | muscle spasm | no true seizure | nil seizures | ictal SPECT start | HV end | Onset of sleep
        | @SeizuresProcessed(P14) v=2025.01.02 alg=5 p=0.10 d=2 | interictal spike onset | post-ictal onset
    """,
    LabelClass.DOUBTFUL: """
        seizure? | ?sz | possible sz | Possible seizure onset | PNES | non-epileptic seizure | siezure | Anfall
        | seizure button | Seizure detection started | seizure-like artifact | mother saw a seizure yesterday
        | aura | Onset | seizure or artifact | Seizure? 0.93 T3 | sz, not sure | ictal-interictal continuum
        | 3 cps | staring spell | head drop | UEO | приступ | 癫痫发作 | 발작 | nöbet | anfald
        | Seizure watch started | Stop seizure meds | Seizure, medication given
        | definite onset | ?onset left temporal | ELECTROGRAPHIC ONS | EEGonset | clin onset | onset from sleep
        | rhythmic theta onset | rhythmic activity starts | Event 1 start | end of event | definite offset | EEG end
        | ictal tachycardia end | jerking stops | putative seizure onset | generalized shaking | patient reports aura
        | @SeizureDetected(P14) | first clinical sign | no seizure? | ΚΡΙΣΗ | ?????? ???? | \ufffd\ufffd 1
    """,
    LabelClass.UNKNOWN: """
        Patient event | REC START ALLE EEG | A1+A2 OFF | Clip Note | EEG start | End | cue_onset | 12 | leisure
        | Epilepsy monitoring unit | apnea episode | Recording ends | TC 0.3 | TC=0.1 HF=70 | Event | STATUS
        | DC offset | Lights off | Video Recording ON | IMP CHECK OFF | Montage change | Stimulus/S  1
    """,
}


def test_texts_are_classified():
    expected = {
        text.strip(): label_class for label_class, texts in TEXTS.items() for text in texts.split("|")
    }
    vocabulary = Vocabulary()
    assert {text: vocabulary.classify(text) for text in expected} == expected


def test_type_column_needs_no_seizure_word():
    expected = dict.fromkeys(["left temporal", "Type II", "sz with vomiting", "unknown"], LabelClass.SEIZURE)
    expected |= {
        "possible": LabelClass.DOUBTFUL,
        "bckg": LabelClass.NOT_SEIZURE,
        "hiccup": LabelClass.DOUBTFUL,
    }
    expected |= dict.fromkeys(
        ["non-lateralised", "not classified", "hypermotor movements"], LabelClass.DOUBTFUL
    )
    expected |= dict.fromkeys(["no", "false positive", "focal slowing", "no spikes"], LabelClass.NOT_SEIZURE)
    assert {text: Vocabulary().classify(text, is_type=True) for text in expected} == expected


def test_event_that_seizure_may_cause_is_doubtful_only_as_type():
    classify = Vocabulary().classify
    for text in ("apnea", "Obstructive apnoea", "tremor, left", "Night terror"):
        assert (classify(text), classify(text, is_type=True)) == (LabelClass.UNKNOWN, LabelClass.DOUBTFUL)
    assert {classify(text, is_type=True) for text in ("focal with apnea", "GTCS, fall")} == {
        LabelClass.SEIZURE
    }


@pytest.mark.parametrize(
    "text", ["Period without any seizure", "EEG between seizures", "Ten minutes preceding a seizure"]
)
def test_definition_that_only_mentions_seizure_is_doubtful(text):
    assert Vocabulary().classify_definition(text) is LabelClass.DOUBTFUL


def test_configured_words_override_and_combine_with_built_in_words():
    labels = LabelSettings(
        seizure=["Anfall", "seizure?", 2], end=["Anfall Ende"], not_seizure=["PNES", "spasm"]
    )
    expected = {
        "anfall": LabelClass.SEIZURE,
        "Anfall 3 start": LabelClass.ONSET,
        "ANFALL-ENDE": LabelClass.END,
    }
    expected |= {"Seizure ?": LabelClass.SEIZURE, "Anfall?": LabelClass.DOUBTFUL, "2": LabelClass.SEIZURE}
    expected |= {
        "Video 2": LabelClass.UNKNOWN,
        "pnes onset": LabelClass.NOT_SEIZURE,
        "spasm": LabelClass.NOT_SEIZURE,
    }
    assert {text: Vocabulary(labels).classify(text) for text in expected} == expected
    with pytest.raises(ValidationError, match="under both seizure and not_seizure"):
        LabelSettings(seizure=["aura"], not_seizure=["Aura"])


def test_configured_edge_word_does_not_change_longer_texts():
    vocabulary = Vocabulary(LabelSettings(onset=["onset"], end=["End", "GTCS end"], not_seizure=["offset"]))
    expected = {
        "Onset 2": LabelClass.ONSET,
        "sleep onset": LabelClass.NOT_SEIZURE,
        "video end": LabelClass.UNKNOWN,
    }
    expected |= {"offset": LabelClass.NOT_SEIZURE, "sz offset": LabelClass.END, "GTCS end": LabelClass.END}
    assert {text: vocabulary.classify(text) for text in expected} == expected


@pytest.mark.parametrize("configured", ["cp1251", "cp1252", "latin-1"])
@pytest.mark.parametrize(
    ("text", "actual"), [("癫痫发作", "gbk"), ("发作开始", "gbk"), ("發作", "big5"), ("발작", "euc_kr")]
)
def test_seizure_word_decoded_with_wrong_encoding_is_doubtful(text, actual, configured):
    vocabulary = Vocabulary(LabelSettings(encoding=configured))
    assert vocabulary.classify(text.encode(actual).decode(configured)) is LabelClass.DOUBTFUL
    assert {vocabulary.classify(other) for other in ("глаза открыты", "Prüfung")} == {LabelClass.UNKNOWN}


@pytest.mark.parametrize("encoding", ["cp9999", "utf-16", "hex", ""])
def test_encoding_that_cannot_decode_annotations_is_rejected(encoding):
    with pytest.raises(ValidationError, match="not an ASCII-compatible encoding"):
        LabelSettings(encoding=encoding)


@pytest.mark.parametrize(
    ("labels", "seizures", "unresolved"),
    [
        ([(10, 0, "Sz onset"), (40, 0.004, "seizure end")], [(10, 40)], []),
        ([(10, 1, "Seizure"), (40, 1, "seizure end")], [(10, 40)], []),
        ([(10, 30, "Sz onset")], [(10, 40)], []),
        ([(10, 30, "Seizure"), (40, 0, "seizure end"), (50, 0.5, "myoclonic")], [(10, 40), (50, 50.5)], []),
        (
            [(10, 0, "sz start"), (40, 0, "sz start"), (40, 0, "sz end"), (60, 0, "sz end")],
            [(10, 40), (40, 60)],
            [],
        ),
        (
            [(10, 0, "EEG onset"), (25, 0, "clinical onset"), (40, 0, "EEG offset"), (55, 0, "clinical end")],
            [(10, 55)],
            [],
        ),
        ([(10, 0, "Sz onset"), (20, 0, "tonic"), (25, 0, "PNES?"), (40, 0, "Sz end")], [(10, 40)], []),
        (
            [(10, 0, "Sz onset AB"), (16, 0, "Sz onset CD"), (40, 0, "sz end"), (47, 0, "sz end")],
            [(10, 47)],
            [],
        ),
        (
            [(10, 0, "Sz onset"), (25, 0, "tonic start"), (35, 0, "tonic end"), (70, 0, "Sz end")],
            [(10, 70)],
            [],
        ),
        ([(10, 0, "tonic start"), (35, 0, "tonic end")], [(10, 35)], []),
        ([(10, 0, "GTCS start"), (20, 0, "tonic"), (35, 0, "GTCS end")], [(10, 35)], []),
        ([(20, 0, "sz onset"), (45, 0, "generalized off"), (100, 0, "offset")], [(20, 100)], []),
        ([(20, 0, "sz onset"), (45, 0, "automatisms stop")], [], [20, 45]),
        (
            [(20, 0, "Seizure"), (40, 0, "generalized on"), (60, 0, "generalized off"), (99, 0, "sz end")],
            [(20, 99)],
            [],
        ),
        ([(10, 0, "automatisms start"), (15, 0, "sz onset"), (40, 0, "automatisms stop")], [], [10, 15, 40]),
        ([(20, 0, "sz onset"), (45, 0, "sz end"), (100, 0, "offset")], [(20, 45)], [100]),
        ([(50, 0.5, "myoclonic"), (900, 0, "offset")], [(50, 50.5)], [900]),
        ([(10, 0, "absence"), (300, 0, "GTCS start"), (360, 0, "sz end")], [(300, 360)], [10]),
        ([(10, 1, "Sz onset")], [], [10]),
        ([(10, 0.004, "seizure")], [], [10]),
        ([(10, 0, "Sz onset"), (60, 0, "Seizure start"), (90, 0, "Sz end")], [(60, 90)], [10]),
        ([(10, 30, "seizure"), (900, 0, "seizure end")], [(10, 40)], [900]),
        ([(10, 30, "seizure"), (45, 0, "sz onset")], [(10, 40)], [45]),
        ([(10, 30, "seizure"), (30, 60, "possible sz")], [(10, 40)], [30]),
    ],
)
def test_labels_are_paired_or_unresolved(labels, seizures, unresolved):
    classify = Vocabulary().classify
    paired = pair_labels(
        Label(onset_s, onset_s + duration_s, text, classify(text), "") for onset_s, duration_s, text in labels
    )
    assert [label[:2] for label in paired.seizures] == seizures
    assert [label.onset_s for label in paired.unresolved] == unresolved


@pytest.mark.parametrize(
    "kind", ["sz_gen_m_tonicClonic", "sz_foc_f2b", "sz_uo_nm_behavior", "sz_gen_nm_eyelidMyio"]
)
def test_szcore_codes_are_seizures_outside_type_column(kind):
    assert Vocabulary().classify(kind) is LabelClass.SEIZURE
