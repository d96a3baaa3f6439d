"""Labels, and their pairing into seizures, within one file or across consecutive files."""

import math
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import pairwise
from typing import NamedTuple

from ictaflow.datasets.recording import Seizure
from ictaflow.datasets.vocabulary import CONFIG_ADVICE, LabelClass, find_signs, split_words
from ictaflow.intervals import clip_intervals
from ictaflow.io.header import Header
from ictaflow.preprocessing.stay import MAX_GAP_S, Stay
from ictaflow.preprocessing.stay_grouping import find_stays

MIN_SEIZURE_S = 0.1
_MAX_DEFAULT_DURATION_S = 1.0  # recorders give a point marker the duration of one sample or one second
_BRIEF_TYPE = re.compile("myoclonic|mysz|spasm|atonic", re.IGNORECASE)  # the types that can be that short
_NEAR_S = 10  # a label this close to a seizure describes it, and two onsets or ends this close are one
_MAX_CLINICAL_LAG_S = 120  # between a clinical onset or end and that in the EEG
_MAX_PHASE_DELAY_S = 600  # up to this long after an onset, a type ("clonic") is a phase of that seizure

_END_CLASSES = (LabelClass.END, LabelClass.SIGN_END)
EDGE_CLASSES = (LabelClass.ONSET, *_END_CLASSES)
SEIZURE_CLASSES = (LabelClass.SEIZURE, *EDGE_CLASSES)


class Label(NamedTuple):
    onset_s: float
    offset_s: float
    text: str
    label_class: LabelClass
    location: str  # the file and its row, for messages
    kind: str = "sz"

    @property
    def duration_s(self) -> float:
        return round(self.offset_s - self.onset_s, 6)

    @property
    def seizure(self) -> Seizure:
        return Seizure(self.onset_s, self.offset_s, self.kind)

    def shift_times(self, shift_s: float) -> Label:
        """Return the label moved by `shift_s`. Rounding makes the inverse shift restore the original times."""
        return self._replace(
            onset_s=round(self.onset_s + shift_s, 9), offset_s=round(self.offset_s + shift_s, 9)
        )

    def remove_default_duration(self) -> Label:
        """Return a recorder's seizure marker without a duration that may be only the recorder's default."""
        is_default = self.duration_s <= _MAX_DEFAULT_DURATION_S and not _BRIEF_TYPE.search(self.text)
        return (
            self._replace(offset_s=self.onset_s)
            if self.label_class is LabelClass.SEIZURE and is_default
            else self
        )

    def format_problem(self) -> str:
        """Return the message for a label that `pair_labels` left unresolved."""
        cause = {
            LabelClass.DOUBTFUL: "may or may not be a seizure;",
            LabelClass.SIGN_END: "may end a seizure or only one of its signs;",
            LabelClass.END: "is a seizure's end with no onset; add the onset, or",
        }.get(self.label_class, "is a seizure's onset with no end; add the end, or")
        return f"{self.location}: {self.text!r} {cause} {CONFIG_ADVICE}"


class PairedLabels(NamedTuple):
    seizures: list[Label]  # each is the seizure's first label, lasting until the seizure's end
    unresolved: list[Label]  # unpaired onsets and ends, and doubtful texts, outside those seizures


def pair_labels(labels: Iterable[Label]) -> PairedLabels:
    """Return the seizures on one timeline: each is a label with a duration, or an onset and the next end."""
    relevant = [label for label in labels if label.label_class in (*SEIZURE_CLASSES, LabelClass.DOUBTFUL)]
    seizures: list[Label] = []
    unpaired: list[Label] = []
    onset = last_end = None
    onset_signs: frozenset[str] = frozenset()  # empty once any label has named the seizure as a whole
    # Where one seizure ends just as the next starts, the end comes first.
    for label in sorted(relevant, key=lambda label: (label.onset_s, label.label_class not in _END_CLASSES)):
        if label.label_class is LabelClass.DOUBTFUL:
            unpaired.append(label)
        elif label.label_class in _END_CLASSES:
            can_close = label.label_class is LabelClass.END or find_signs(label.text) == onset_signs
            if onset and can_close and label.onset_s - onset.onset_s >= MIN_SEIZURE_S:
                seizures.append(onset._replace(offset_s=label.onset_s))
                onset, last_end = None, label
            elif last_end and not onset and _is_same_edge(last_end, label):
                seizures[-1] = seizures[-1]._replace(offset_s=label.onset_s)
            else:
                unpaired.append(label)
        elif onset and _continues_seizure(onset, label):
            unpaired.append(label)
            if not find_signs(label.text):
                onset_signs = frozenset()
        else:
            if onset:
                unpaired.append(onset)
            onset, onset_signs = label, find_signs(label.text)
            if label.label_class is LabelClass.SEIZURE and _is_complete(label.remove_default_duration()):
                unpaired.append(label)
                onset = None
    if onset:
        unpaired.append(onset)
    seizures += filter(_is_complete, unpaired)
    unresolved = [
        label for label in unpaired if not _is_complete(label) and not is_near_seizure(label, seizures)
    ]
    return PairedLabels(sorted(seizures), sorted(unresolved))


def is_near_seizure(label: Label, seizures: Sequence[Label | Seizure]) -> bool:
    """Return whether `label` lies in or next to one of `seizures`, so that it cannot add a seizure."""
    before_s = 0 if label.label_class in _END_CLASSES else _NEAR_S
    after_s = 0 if label.label_class is LabelClass.ONSET else _NEAR_S
    return any(
        s.onset_s - before_s <= label.onset_s and label.offset_s <= s.offset_s + after_s for s in seizures
    )


def _is_complete(label: Label) -> bool:
    """Return whether `label` is a seizure without a second label."""
    if label.label_class is LabelClass.ONSET:
        return label.duration_s > _MAX_DEFAULT_DURATION_S
    return label.label_class is LabelClass.SEIZURE and label.duration_s >= MIN_SEIZURE_S


def _continues_seizure(onset: Label, label: Label) -> bool:
    """Return whether `label` belongs to the seizure that `onset` began."""
    is_explicit = onset.label_class is LabelClass.ONSET
    has_phases = is_explicit or not (find_signs(onset.text) or _is_complete(onset))
    is_other_sign = find_signs(label.text) not in (frozenset(), find_signs(onset.text))
    if (has_phases and is_other_sign) or (is_explicit and label.label_class is LabelClass.SEIZURE):
        return label.onset_s - onset.onset_s <= _MAX_PHASE_DELAY_S
    return _is_same_edge(onset, label)


def _is_same_edge(first: Label, second: Label) -> bool:
    """Return whether two labels are one onset or one end: set twice, or once by the EEG and once clinically."""
    one_is_clinical = ("clinical" in split_words(first.text)) != ("clinical" in split_words(second.text))
    return second.onset_s - first.onset_s <= (_MAX_CLINICAL_LAG_S if one_is_clinical else _NEAR_S)


def find_person_stays(persons: Mapping[Header, str], max_gap_s: float = math.inf) -> Iterator[Stay[Header]]:
    """Yield `detect`'s stays, split wherever the person changes or a gap exceeds `max_gap_s`."""
    for stay in find_stays(persons):
        starts = [
            index
            for index, (earlier, later) in enumerate(pairwise(stay.files), 1)
            if persons[earlier] != persons[later] or stay.gaps_s[index] > max_gap_s
        ]
        for first, stop in pairwise([0, *starts, None]):
            yield Stay(stay.files[first:stop], stay.gaps_s[first:stop])


def pair_labels_across_files(
    labels: Mapping[Header, Sequence[Label]], persons: Mapping[Header, str], max_gap_s: float = MAX_GAP_S
) -> dict[Header, PairedLabels]:
    """Return each file's seizures in its own time. A seizure across consecutive files has a part in each.

    A seizure before a stay's first sample or after its last keeps its times, so that callers can report it.
    """
    paired_by_file = {header: PairedLabels([], []) for header in labels}
    for stay in find_person_stays({header: persons[header] for header in labels}, max_gap_s):
        # Without a gap, a stay drops a file's last partial tick, which would move its labels into the next file.
        stay = Stay(stay.files, [gap_s or math.ulp(0) for gap_s in stay.gaps_s])
        offsets_s = dict(zip(stay.files, stay.offsets_s, strict=True))
        paired = pair_labels(label.shift_times(offsets_s[f]) for f in stay.files for label in labels[f])
        for file, offset_s in offsets_s.items():
            start_s = -math.inf if file is stay.files[0] else 0.0
            end_s = math.inf if file is stay.files[-1] else file.duration_s
            for seizure in paired.seizures:
                for part in clip_intervals([seizure.shift_times(-offset_s)], start_s, end_s):
                    paired_by_file[file].seizures.append(seizure._replace(onset_s=part[0], offset_s=part[1]))
        for label in paired.unresolved:
            file = stay.files[stay.locate_time(label.onset_s)[0]]
            paired_by_file[file].unresolved.append(label.shift_times(-offsets_s[file]))
    return paired_by_file
