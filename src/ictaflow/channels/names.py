"""Parses signal labels into electrode pairs, and recognises non-EEG signals and amplifier sockets."""

import re
from collections import Counter
from functools import lru_cache

NAME_MAP_FILE = "channel_names.csv"
NAME_MAP_ADVICE = (
    f"to name channels yourself, put a {NAME_MAP_FILE} with rows like `A1,Fp1` beside the recording"
)
ELECTRODE = re.compile(r"(FP|AF|FC|FT|CP|TP|PO|F|C|T|P|O|[AM](?=[12]$))(Z|10|[1-9])")

_LEGACY_NAMES = {"T3": "T7", "T4": "T8", "T5": "P7", "T6": "P8"}
_ZERO_FOR_O = {"01": "O1", "02": "O2"}
# SeizeIT2's wearable channels, by the scalp electrodes nearest to theirs.
_WEARABLE_LABELS = {"BTELEFT": ("T7", "P7"), "BTERIGHT": ("T8", "P8"), "CROSSTOP": ("T7", "T8")}
_IGNORED_WORD = re.compile(r"(EEG|POL|CH|CHAN|CHANNEL|ELEC|ELECTRODE|BIP|BIPOLAR)?\d*")
_UNIT = re.compile(r"(?<=[ (\[_])[uµm]V\b", re.IGNORECASE)
_SPACED_NAME = re.compile(r"\b(FP|[A-Z]) (Z|\d+)\b")
_POSITION = r"(?:FP|AF|FC|FT|CP|TP|PO|[FCTPO])(?:Z|10|[1-9])|[AM][12]"
_CONCATENATED_PAIR = re.compile(
    rf"(?:EEG|POL)?\d*({_POSITION})({_POSITION}|A1A2|M1M2|A12|REF|AVG?|AVR|LE|G2)?"
)
_ECG = re.compile(r"E[CK]G\w*")
_NON_EEG_WORD = re.compile(
    r"(E[CKMO]G|SAT|S[AP]O2|OSAT|ETCO2|RESP|PULS|PLETH|FLOW|AIRFLOW|PRESS|TEMP(?!ORAL)|IMPED|PHOT|TRIG|EVENT|MARK"
    r"|STATUS|STIM|SNOR|THOR|ABD|CHIN|CHEST|ACC|GYRO|ANNOT|QUAL|BURST|SUPPR|AEEG|ENV|K?OHM|POSITION"
    r"|NASAL|THERM|LIGHT|SOUND|BATT)\w*"
    r"|(VNS|[LR]OC|[HV]EOG?|DC|HR|IBI|MKR?|CQ|STI|IMP|CO2|LEG|GSR|ERG|PR|BEAT|O2SAT\w*)\d*"
)
# The highest number that follows each letter in an electrode name. O9 and O10 are exceptions.
_MAX_ELECTRODE_NUMBERS = {"A": 2, "M": 2, "O": 2, "C": 6, "F": 12, "P": 12, "T": 12}
_MAX_BANK_EXCESS = 4
_BANK_AND_NUMBER = re.compile(r"([A-Z])(\d{1,3})")
# E1 and E2 are the eyes in sleep recordings, and X1 and on are spare inputs beside named electrodes.
_SOCKET = re.compile(r"(?!E[12]$)([A-WYZ])(\d{1,3})")


@lru_cache(maxsize=4096)  # a corpus repeats its labels in every file
def parse_electrodes(label: str, *, is_numbered: bool = False) -> tuple[str, str] | None:
    """Return a label's electrode and its reference, or None if it names no electrode.

    With `is_numbered`, 01 and 02 are numbers, not O1 and O2.
    """
    words = _split_label(label, is_numbered)
    if words and words[0] in _WEARABLE_LABELS:
        return _WEARABLE_LABELS[words[0]]
    if not words or is_non_eeg(label):
        return None
    if concatenated := _CONCATENATED_PAIR.fullmatch(words[0]):
        words[:1] = filter(None, concatenated.groups())
    names: list[str] = []
    for previous_word, word in zip(["", *words], words, strict=False):
        name = _LEGACY_NAMES.get(word, word)
        is_synonym = word != previous_word and names[-1:] == [name]  # as in T7/T3
        if not is_synonym:
            names.append(name)
    if not ELECTRODE.fullmatch(names[0]):
        return None
    if names[1:] and ELECTRODE.fullmatch(names[1]):  # what follows a pair is a remark, as in "T3-T5 raw"
        names = [name for name in names if ELECTRODE.fullmatch(name)]
    return names[0], "".join(names[1:]) or "REF"


def is_ecg(label: str) -> bool:
    return any(map(_ECG.fullmatch, _split_label(label)))


@lru_cache(maxsize=4096)
def is_non_eeg(label: str) -> bool:
    """Return whether the label names a non-EEG signal, or is blank."""
    if "$" in label:  # Nihon Kohden's $A1 and $A2 are the amplifier's own signals
        return True
    return not re.search(r"\w", label) or any(map(_NON_EEG_WORD.fullmatch, _split_label(label)))


@lru_cache(maxsize=64)
def has_numbered_labels(labels: tuple[str, ...]) -> bool:
    """Return whether a file's labels count 01, 02, 03, or hold nothing but numbers."""
    has_third_number = any(re.search(r"(?<![A-Za-z\d])03(?!\d)", label) for label in labels)
    return has_third_number or not any(parse_electrodes(label, is_numbered=True) for label in labels)


@lru_cache(maxsize=64)
def find_socket_labels(labels: tuple[str, ...]) -> frozenset[str]:
    """Return the labels that name an amplifier's sockets, such as A1 to B32, and not electrode positions.

    Some equal 10-10 names, so the other labels decide: A1 is a socket if A3 and A4 are present.
    """
    first_words = {label: words[0] for label in labels if (words := _split_label(label))}
    matches = {label: match for label, word in first_words.items() if (match := _SOCKET.fullmatch(word))}
    non_electrodes = [match for match in matches.values() if _compute_number_excess(match) > 0]
    electrode_labels = [label for label in labels if parse_electrodes(label)]
    unambiguous_labels = [label for label in electrode_labels if label not in matches]
    if not unambiguous_labels and len(non_electrodes) > max(2, len(electrode_labels)):
        return frozenset(matches)
    if len(unambiguous_labels) >= 2:
        # Beside names such as Fp1 and Cz, C3 is an electrode unless its bank continues after C6. Natus calls
        # its spare inputs C33 and so on.
        non_electrodes = [
            match for match in non_electrodes if _compute_number_excess(match) <= _MAX_BANK_EXCESS
        ]
    bank_sizes = Counter(match[1] for match in non_electrodes)
    return frozenset(label for label, match in matches.items() if bank_sizes[match[1]] >= 2)


@lru_cache(maxsize=64)
def parse_socket_electrode_labels(labels: tuple[str, ...]) -> dict[str, str]:
    """Return the electrode of each label, if the labels give a socket too: "E22 (Fp1)", or "Fp1 A1"."""
    pairs = {label: words for label in labels if len(words := _split_label(label)) == 2}
    for socket_index, name_index in ((0, 1), (1, 0)):
        names = {}
        non_electrodes = set()
        for label, words in pairs.items():
            socket = _BANK_AND_NUMBER.fullmatch(words[socket_index])
            name = words[name_index]
            if socket and ELECTRODE.fullmatch(name):
                names[label] = name
                if _compute_number_excess(socket) > 0 and socket[1] != name[0]:  # A2-A3 is a pair of contacts
                    non_electrodes.add(socket[0])
        # Where either word recurs, as in "Fp1-G2" or "E22-Cz", it is a reference.
        if 2 * len(non_electrodes) > max(4, len(names)) and len(set(names.values())) == len(names):
            return names
    return {}


def _compute_number_excess(socket: re.Match[str]) -> int:
    """Return by how much a socket's number exceeds the highest of an electrode with that letter."""
    return 0 if socket[0] in ("O9", "O10") else int(socket[2]) - _MAX_ELECTRODE_NUMBERS.get(socket[1], 0)


def _split_label(label: str, is_numbered: bool = False) -> list[str]:
    text = re.sub(r"^EEG(?=[A-Z]|0[12]$)", "", _UNIT.sub("", label).strip().upper())
    words = re.findall(r"[A-Z0-9]+", _SPACED_NAME.sub(r"\1\2", text))
    if not is_numbered:
        words = [_ZERO_FOR_O.get(word, word) for word in words]
    return [word for word in words if not _IGNORED_WORD.fullmatch(word)]
