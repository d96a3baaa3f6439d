"""Classification of label texts, for every table, every annotation and `score`.

Labels fail closed: known forms are read, and any other text that might mark a seizure or its edge is doubtful.
"""

import difflib
import re
import unicodedata
from collections.abc import Iterator
from contextlib import suppress
from enum import Enum, StrEnum, auto
from functools import cache
from itertools import takewhile
from typing import NamedTuple, Self

from pydantic import Field, field_validator, model_validator

from ictaflow.settings import Settings

CONFIG_ADVICE = "list it in the config under labels.seizure, onset, end or not_seizure"


class LabelClass(StrEnum):
    SEIZURE = "seizure"
    ONSET = "seizure onset"
    END = "seizure end"
    SIGN_END = "end of a sign"  # "tonic end" ends only a seizure that "tonic start" began
    NOT_SEIZURE = "not a seizure"
    DOUBTFUL = "doubtful"
    UNKNOWN = "other"  # no word suggests a seizure


class Role(Enum):
    SEIZURE = auto()
    TYPE = auto()  # a seizure type, which may also be one sign or phase of a longer seizure
    EXTENT = auto()  # a type on its own ("focal"), but not beside a finding ("focal slowing")
    ONSET = auto()
    END = auto()
    DETAIL = auto()  # describes a seizure, and is a type in a type column
    FILLER = auto()
    STATE = auto()  # not a seizure, though a seizure may occur in it
    FINDING = auto()  # not a seizure
    NEGATION = auto()
    HEDGE = auto()  # doubtful beside a word for a seizure
    VAGUE = auto()  # doubtful without a word for a seizure
    SUSPECT = auto()  # always doubtful
    UNKNOWN = auto()


class Token(NamedTuple):
    role: Role
    phrase: str


def _remove_accents(text: str) -> str:
    return "".join(char for char in unicodedata.normalize("NFKD", text) if not unicodedata.combining(char))


def _join_entries(entries: str) -> str:
    """Return one expression for comma-separated entries, of which those with most words are tried first."""
    patterns = [entry.strip() for entry in _remove_accents(entries).split(",")]
    return f"(?:{'|'.join(sorted(patterns, key=lambda pattern: -pattern.count(' ')))})"


# Each entry is a regular expression for whole words, as `split_words` returns them, joined by spaces.
# The longest match wins, and then the role that is listed first.
_SEIZURE = "(?:sz[sr]?|seiz(?:ures?|ing)?|ictal|ictus)"
_ONSET = "(?:onset|start(?:s|ed|ing)?|begin(?:s|ning)?|began)"
_END = r"(?:offset|end(?:s|ed|ing)?|stop(?:s|ped)?|finish(?:ed)?|(?:terminat|resol[vu]|ceas|cessat)\w+)"
_EDGE = f"(?:{_ONSET}|{_END})"
_TYPE = _join_entries(r"""
    absences?, (a|tonic|hemi|myo)?clonic, a?tonic, (grand|petit) mal, status epilepticus, convuls(ions?|ing),
    (infantile )?spasms?, drop attack, (auto|hyper|hypo)motor, hyperkinetic, gelastic, (sub|electro) ?clinical,
    ([ps]?g|f?b)?tc(sz?)?, fi?as, f[ip]?cs, [cs]ps, epc, ncse?, (fn|gn|sp|cp|ab|tn|cn|tc|at|my|ec?)sz
""")
_STATE = _join_entries(r"""
    a?sleep(ing)?, a?wake(fulness)?, drows\w+, n?rem, arousal, rest, hv, hyperventilation, ips,
    photic( \d+ cps)?, eyes (open|closed)
""")
_BACKGROUND = _join_entries(r"""
    bckg, bk?g, background, baseline, art[ie]fa[ck]ts?, stim(ul\w+)?, (pre|post|inter|anti) ?(ictal|sz|seizure),
    inter ?ictal( (epileptiform|spikes?|discharges?))+
""")
_QUALIFIER = "(?:a|true|definite|clinical|eeg|electrographic|epileptic)"
_ENTRIES = {
    Role.SEIZURE: rf"""
        {_SEIZURE}( \d+)?, (eeg|clinical|electrographic|electrical)(?= o(n|ff)set ),
        (clinical|electrographic)(?= end )
    """,
    Role.TYPE: _TYPE,
    Role.EXTENT: r"""
        (focal|partial|generali[sz]ed|unknown) onset, focal, partial, generali[sz](ed|ation), electrographic,
        epileptic, automatisms?, behaviou?r(al)? arrest, impaired (awareness|consciousness)
    """,
    Role.ONSET: rf"{_ONSET}, on(?= (\d+ )?$)",
    Role.END: rf"{_END}, (off|over)(?= (\d+ )?$)",
    Role.DETAIL: r"""
        left, right, [lr]t?, (bi|uni)?lateral, multifocal, hemispher\w+, lobe, mesial, (ant|post)erior, temp,
        (front|tempor|pariet|centr|occipit)(al|o\w*), clinical, definite, confirmed, true, a?typical, habitual, type,
        brief, prolonged, cluster, simple, complex, secondar(il)?y, (un)?aware(ness)?, impaired, preserved,
        consciousness, (non ?)?(motor|convulsive), sensory, autonomic, unknown, unclassified, rhythm(ic)?,
        cognitive, emotional, electrical, no (response|clinical (sign|change|correlate)s?)
    """,
    # x is a masked name, and "TC 0.3" is a filter's time constant.
    Role.FILLER: r"""
        (no )?\d+, [a-dsx], i+, iv, (fp|af|ft|fc|cp|tp|po|[fctpo])z?, tc [01] \d+, an, the, of, to, with(out)?,
        and, [io]n, at, from, during, patient, pt, eeg, event, note, mark(ed|er)?, induced, activity, pattern,
        discharges?, phase, status, sec(onds)?, min, first, short, long
    """,
    Role.STATE: _STATE,
    Role.FINDING: rf"""
        {_BACKGROUND}, ({_BACKGROUND}|{_STATE}) ?{_EDGE}, {_EDGE} of ({_BACKGROUND}|{_STATE}), normal, bad, flat,
        nois[ey], imp(d|edance), calibration, electrode, muscle, (muscle|hemifacial) spasm, e[cmko]g, movements?,
        blink\w*, chew\w*, eating, talking, artf|musc|eyem|eybl|shiv|elpp|spsw, (poly)?spikes?, sharps?, waves?,
        epileptiform, ieds?, slow(ing)?, spindles?, k complex, burst, suppression, attenuation, periodic,
        (l|g|bi)pds?, (pl|gp)eds?, (l|g|[ft]i)rda, alpha, beta, theta, delta, syncope, exclude, ignore,
        tonic rem, partial arousal, hypnic jerk, absence of(?! \d), ictal spect, (after|before) {_SEIZURE},
        false (positive|alarm|detection), no events?,
        {_SEIZURE} (onset zone|processed|precautions|monitoring|prophylaxis|diary),
        ^(no|none|nil|false|negative)(?= $)
    """,
    Role.NEGATION: rf"""
        (no|not|nil|without|(absence|free) of) ({_QUALIFIER} )*({_SEIZURE}|{_TYPE}),
        non? ?{_SEIZURE}, {_SEIZURE} ?free
    """,
    Role.HEDGE: r"""
        \?, no[nt]?( eeg (change|correlate)s?)?, without (any|eeg), none, never, false, neg(ative)?, absent,
        poss\w*, prob\w*, presum\w+, (un)?like(ly)?, maybe, susp\w+, quer\w+, questionable,
        un(certain|sure|clear|confirmed), doubt\w*, equivocal, candidate, vs, versus, or, ruled? out, r o,
        excluded, rejected, report\w*, history, risk, button, alarm, detect\w*, auto(matic)?, persyst, test\w*,
        psychogenic, functional, dissociative, pseudo
    """,
    Role.VAGUE: r"""
        auras?, spells?, episodes?, attacks?, fit(s|ting)?, (clinical|typical|habitual|poss\w*|prob\w*) events?,
        staring, head drop, jerk\w*, twitch\w*, stiffening, \w*clon(us|ia), psychomotor, jacksonian, dialeptic,
        dacrystic, astatic, evol(ving|ution), electrodecrement\w*, eeg (change|end), lvfa, ueo, eec, c?se, eses,
        birds, f(ia|ic|pc), t c, build ?up, first (clinical )?sign, ^epilepsy(?= $)
    """,
    Role.SUSPECT: rf"""
        p?nes, pnea, nead, non epileptic, iic, \d+ [cs]ps, {_SEIZURE} (med\w*|watch|protocol), ons[et]?, onest,
        offse?, (?!o(n|ff)set )\w*o(n|ff)set\w*, n?e?sz\w?, sie?z, cris(es?|is?), ataque,
        \w*(seiz|ictal|convuls|epilep(?!sy )|anfal|krampf|aanval|kohtau|nobet|napad|zachvat|roham)\w*,
        \w*(приступ|припад|судорог|напад|κρίση|نوبة|تشنج|התקף|発作|发作|發作|痙攣|抽搐|발작|경련)\w*
    """,
    # The edge or episode in these phrases is that of another event.
    Role.UNKNOWN: rf"(cue|trial|target|fixation|response|block|task|recording|dc) {_EDGE}, (a|hypo)pno?eas? episode",
}
_PATTERNS = {role: re.compile(f"{_join_entries(entries)}(?= )") for role, entries in _ENTRIES.items()}

_NAME_ROLES = {Role.SEIZURE, Role.TYPE, Role.EXTENT}
_EDGE_ROLES = {Role.ONSET, Role.END}
_KNOWN_FORM_ROLES = {*_NAME_ROLES, *_EDGE_ROLES, Role.DETAIL, Role.FILLER, Role.STATE, Role.VAGUE}
_WORD = re.compile(r"[^\W\d_]+|\d+|[?\N{REPLACEMENT CHARACTER}]")
_STEM = "(szr?|seiz|seizure|ictal|absence|gtcs?)"
_COMPOUND = re.compile(
    rf"\b(?:{_STEM}(onset|start|begin|end|offset|stop|on|off)|(onset|start|begin|end|stop|not){_STEM})\b"
)
_SZCORE_TYPE = re.compile(r"sz_(foc|gen|uo)(_\w+)?", re.IGNORECASE)
# BrainVision's marker type precedes the text, and the channel that EDF+ links it to follows it.
_FORMAT_AFFIX = re.compile(r"^(Comment|Stimulus|Response)/|@@.*")
# The code pages of the scripts in the list of suspect words.
_CODE_PAGES = ("cp1251", "cp1253", "cp1255", "cp1256", "gbk", "big5", "shift_jis", "euc_kr")


def split_words(text: str) -> tuple[str, ...]:
    """Return the words, numbers and question marks of `text`, without case, accents or other punctuation."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z][a-z])", " ", _remove_accents(text)).casefold()
    return tuple(_COMPOUND.sub(r"\1 \2 \3 \4", " ".join(_WORD.findall(spaced))).split())


class LabelSettings(Settings):
    """Label texts that override the built-in words, and the encoding of annotations that are not UTF-8."""

    seizure: list[str] = Field(default_factory=list)
    onset: list[str] = Field(default_factory=list)
    end: list[str] = Field(default_factory=list)
    not_seizure: list[str] = Field(default_factory=list)
    encoding: str | None = None

    @field_validator("encoding")
    @classmethod
    def _check_encoding(cls, encoding: str | None) -> str | None:
        with suppress(LookupError, ValueError):
            if encoding is None or b"seizure".decode(encoding) == "seizure":
                return encoding
        raise ValueError(f"{encoding!r} is not an ASCII-compatible encoding, such as cp1251 or gbk")

    @model_validator(mode="after")
    def _check_unique_classes(self) -> Self:
        keys_by_words: dict[tuple[str, ...], str] = {}
        for key in ("seizure", "onset", "end", "not_seizure"):
            for text in getattr(self, key):
                if not (words := split_words(text)):
                    raise ValueError(f"{text!r} under {key} has no letter or digit")
                if keys_by_words.setdefault(words, key) != key:
                    raise ValueError(f"{text!r} is under both {keys_by_words[words]} and {key}")
        return self


DEFAULT_LABEL_SETTINGS = LabelSettings()


class Vocabulary:
    def __init__(self, labels: LabelSettings = DEFAULT_LABEL_SETTINGS) -> None:
        self.encoding = labels.encoding
        self._configured: dict[tuple[str, ...], LabelClass] = {("offset",): LabelClass.END}
        self._patterns = [(pattern, [role]) for role, pattern in _PATTERNS.items()]
        self._cache: dict[tuple[str, bool], LabelClass] = {}
        for texts, label_class, roles in (
            (labels.seizure, LabelClass.SEIZURE, [Role.SEIZURE]),
            (labels.onset, LabelClass.ONSET, [Role.SEIZURE, Role.ONSET]),
            (labels.end, LabelClass.END, [Role.SEIZURE, Role.END]),
            (labels.not_seizure, LabelClass.NOT_SEIZURE, [Role.FINDING]),
        ):
            suffix = f"( {_EDGE})?" if label_class is LabelClass.NOT_SEIZURE else ""
            for text in texts:
                self._configured[split_words(text)] = label_class
                # A configured "2" or "end" must not change "Stage 2" or "video end".
                if not {token.role for token in BUILT_IN.tokenize(text)} <= {*_EDGE_ROLES, Role.FILLER}:
                    phrase = re.escape(" ".join(split_words(text)))
                    self._patterns.insert(0, (re.compile(f"{phrase}{suffix}(?= )"), roles))

    def classify(self, text: str, *, is_type: bool = False) -> LabelClass:
        """Return the class of `text`.

        With `is_type`, the text is a cell of a type column. There "left temporal" and "sz with vomiting" are
        seizures, and an unknown text is doubtful.
        """
        if (text, is_type) not in self._cache:
            words = split_words(_FORMAT_AFFIX.sub("", text))
            label_class = (
                self._configured.get(split_words(text))
                or self._configured.get(words)
                or self._configured.get(tuple(word for word in words if not word.isdigit()))
                or _classify_tokens(list(self.tokenize(text)), is_type or bool(_SZCORE_TYPE.match(text)))
            )
            is_misdecoded = label_class is LabelClass.UNKNOWN and self._is_seizure_in_other_encoding(text)
            self._cache[text, is_type] = LabelClass.DOUBTFUL if is_misdecoded else label_class
        return self._cache[text, is_type]

    def _is_seizure_in_other_encoding(self, text: str) -> bool:
        """Return whether the bytes of `text` hold a word for a seizure if `encoding` is the wrong code page."""
        if not self.encoding or text.isascii():
            return False
        content = text.encode(self.encoding, "ignore")
        tokens = (token for name in _CODE_PAGES for token in self.tokenize(content.decode(name, "ignore")))
        return any(role in (Role.SEIZURE, Role.SUSPECT) and not phrase.isascii() for role, phrase in tokens)

    def classify_definition(self, text: str) -> LabelClass:
        """Return the class of a code from its definition, which is a sentence.

        Unknown words may follow the seizure's name. Before it they may negate it: "EEG between seizures".
        """
        prefix = takewhile(lambda token: token.role not in (Role.SEIZURE, Role.TYPE), self.tokenize(text))
        is_known_prefix = {token.role for token in prefix} <= _KNOWN_FORM_ROLES - _EDGE_ROLES
        return self.classify(text, is_type=is_known_prefix and self.classify(text) is LabelClass.DOUBTFUL)

    def tokenize(self, text: str) -> Iterator[Token]:
        """Yield the phrases of `text`, taking the longest known one at each word."""
        line = " ".join([*split_words(_FORMAT_AFFIX.sub("", text)), ""])
        index = 0
        while index < len(line):
            matches = [(m[0], roles) for regex, roles in self._patterns if (m := regex.match(line, index))]
            word = line[index : line.index(" ", index)]
            phrase, roles = max(matches, key=lambda match: len(match[0])) if matches else (word, [])
            yield from (Token(role, phrase) for role in roles or [_get_unlisted_role(word)])
            index += len(phrase) + 1


BUILT_IN = Vocabulary()


@cache
def find_signs(text: str) -> frozenset[str]:
    """Return the types or signs that `text` names, such as "tonic"; none if it names a whole seizure."""
    return _select_signs(list(BUILT_IN.tokenize(text)))


def _select_signs(tokens: list[Token]) -> frozenset[str]:
    if any(role is Role.SEIZURE for role, _ in tokens) and Token(Role.FILLER, "phase") not in tokens:
        return frozenset()
    return frozenset(phrase.split()[0] for role, phrase in tokens if role in (Role.TYPE, Role.EXTENT))


def _get_unlisted_role(word: str) -> Role:
    is_misspelt = difflib.get_close_matches(word, ["seizure"], cutoff=0.76)
    return Role.SUSPECT if is_misspelt or word == "\N{REPLACEMENT CHARACTER}" else Role.UNKNOWN


def _classify_tokens(tokens: list[Token], is_type: bool) -> LabelClass:
    roles = {token.role for token in tokens} - {Role.FILLER}
    phrases = {token.phrase for token in tokens}
    is_other_event = bool(roles & {Role.FINDING, Role.NEGATION})
    if Role.SUSPECT in roles or {Role.NEGATION, Role.HEDGE} <= roles:
        return LabelClass.DOUBTFUL
    if (
        roles & {Role.SEIZURE, Role.TYPE}
        or (Role.EXTENT in roles and not is_other_event)
        or (is_type and roles and roles <= {Role.DETAIL, *_EDGE_ROLES})
    ):
        # An extent alone does not make an unknown word a seizure type: "focal wicket".
        is_named = bool(roles & {Role.SEIZURE, Role.TYPE}) or "with" in phrases
        return _classify_seizure(tokens, allow_unknown=is_type and is_named)
    if (
        Role.VAGUE in roles
        or phrases & {"onset", "offset"}
        or (roles & _EDGE_ROLES and (Role.DETAIL in roles or "event" in phrases) and not is_other_event)
        or ("?" in phrases and roles <= {Role.HEDGE, Role.DETAIL, *_EDGE_ROLES})
    ):
        return LabelClass.DOUBTFUL
    if is_other_event or Role.STATE in roles:
        return LabelClass.NOT_SEIZURE
    return LabelClass.DOUBTFUL if is_type else LabelClass.UNKNOWN


def _classify_seizure(tokens: list[Token], allow_unknown: bool) -> LabelClass:
    """Return the class of a text that names a seizure: doubtful unless it has a known form."""
    roles = [token.role for token in tokens]
    edges = _EDGE_ROLES.intersection(roles)
    before_edge = list(takewhile(lambda role: role not in edges, roles))
    # Any remark may follow "seizure onset", but not "start of seizure": "stop seizure meds".
    form = set(before_edge if _NAME_ROLES.intersection(before_edge) else roles)
    is_known_form = form <= _KNOWN_FORM_ROLES | ({Role.UNKNOWN} if allow_unknown else set())
    if not is_known_form or Role.HEDGE in roles or Role.NEGATION in roles or len(edges) > 1:
        return LabelClass.DOUBTFUL
    if Role.END in edges:
        return LabelClass.SIGN_END if _select_signs(tokens) else LabelClass.END
    return LabelClass.ONSET if edges else LabelClass.SEIZURE
