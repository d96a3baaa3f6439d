"""Writers of small labelled corpora, and readers of their seizures and problems."""

from datetime import datetime, timedelta

import edfio
import numpy as np

from ictaflow.datasets.cohort import read_corpus
from ictaflow.datasets.vocabulary import LabelSettings

START = datetime(2021, 3, 2, 23, 59)


def read_seizures(root, **labels):
    corpus = read_corpus(root, labels=LabelSettings(**labels))
    assert corpus.problems == []
    return {r.name.split("/")[-1]: [tuple(seizure) for seizure in r.seizures] for r in corpus.recordings}


def read_problems(root):
    return "\n".join(read_corpus(root).problems)


def write_text_file(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    return path


def write_annotated_edf(path, annotations=(), after_s=0, seconds=100, patient="Zebulon_Quixote"):
    """Write an EDF+ file that starts `after_s` after START, with (onset_s, duration_s, text) annotations."""
    start = START + timedelta(seconds=after_s)
    signal = edfio.EdfSignal(np.zeros(64 * seconds), 64, label="C3-P3", physical_dimension="uV")
    path.parent.mkdir(parents=True, exist_ok=True)
    edfio.Edf(
        [signal],
        patient=edfio.Patient(name=patient),
        recording=edfio.Recording(startdate=start.date()),
        starttime=start.time(),
        annotations=[edfio.EdfAnnotation(*annotation) for annotation in annotations],
    ).write(path)
    return path
