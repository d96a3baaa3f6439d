"""A header's patient field: used in memory to tell patients apart, and masked in annotations."""

import re
import unicodedata
from dataclasses import dataclass, field
from functools import cached_property

from ictaflow.files import hash_json

_MIN_STEM_LENGTH = 5
_MAX_SUFFIX_LENGTH = 3
_UNSPACED_SCRIPT = re.compile("[\u3040-\u30ff\u3400-\u9fff\uac00-\ud7a3]{2,12}")  # kana, Han, Hangul
_WORD_BOUNDARY = re.compile(r"\d+|(?<=[^\W_A-Z])(?=[A-Z])")  # as in `Miller2` and `AnnMiller`
_CAMEL_CASE = re.compile(r"(?<=[a-z])(?=[A-Z])")
_BLANK_WORD = re.compile(r"x+")
# What exporters and anonymisers write in place of a name, a code and a date of birth.
_PLACEHOLDER_WORD = re.compile(
    r"x+|0+|[mfnau]|(fe)?male|no|na|nn|id|nan|null|none|empty|dummy|default|test|eeg|doe|patient|subject"
    r"|(no|sur|first|last|nach|vor)?name|first|last|unknown|unnamed|unbekannt|inconnu|onbekend|desconocido"
    r"|anon\w*|(de)?identified|de|deid|redacted|removed|hidden"
)
_PLACEHOLDER_PHRASE = re.compile(
    r"\b(0?1-jan-\d{4}|3[01]-dec-1899|0?1[-./]0?1[-./]\d{2,4}|\d{4}-01-01)\b|(john|jane)[\W_]doe"
    r"|doe[\W_]+(john|jane)|\bage:\s*\d+",
    re.IGNORECASE,
)
_BIRTH_DATE = re.compile(
    r"\b((0?[1-9]|[12]\d|3[01])[-./]([a-z]{3}|\d\d?)[-./](19|20)?\d\d|(19|20)\d\d[-./]\d\d[-./]\d\d)\b"
)
# Words for a bed, room, ward or machine, alone or compounded, with the number that follows them.
_LOCATION = re.compile(
    r"(?<![a-z])(beds?|bett|lit|cama|letto|room|rm|zimmer|raum|chambre|salle|sala|stanza|kamer|bay|box"
    r"|suite|ward|station|unit|floor|wing|north|south|east|west|dept|clinic|klinik|hospital|lab|labor|[np]?icu"
    r"|emu|ltm|intensiv|neuro(logy|logie)?|epilep(sy|sie)|[cv]?eeg|video|monitor(ing)?|telemetry|routine"
    r"|mobile?|portable|ambulatory|cart|amp(lifier)?|headbox|machine|device|recorder|system|serial|sn|pc|acq"
    r"|natus|xltek|nicolet|micromed|nihon|kohden|cadwell|compumedics)+(?![a-z])[\W_]?\d*"
)
_RECORD_NUMBER = re.compile(r"[1-9]\d{4}")
_SUBJECT_CODE = re.compile(r"(?<![a-z])(p|pt|pat|patient|sub|subj|subject|case|id|mrn)[\W_]?0*[1-9]")
_SEX = re.compile(r"(^|\s)(m|f|male|female)(\s|$)")
# A patient field such as "Seizure study 01" must not mask the words that identify a seizure annotation.
_NON_NAME_WORD = re.compile(
    r"\w|\d{1,4}|eeg|age|not|sz|(seiz|epilep|general)\w*|(pre|post|inter)?ictal|onset|offset|start|begin|end"
    r"|stop|focal|absence|tonic|clonic|g?tcs?|anfall\w*|crises?|crisis?|x+|no|name|none|unknown|patient|anon\w*"
)
_WORD = re.compile(r"[^\W_]+")
_MULTIBYTE_ENCODINGS: tuple[str, ...] = ("utf-8", "gb18030", "cp932", "cp949", "cp950", "euc_jp")
_SINGLE_BYTE_ENCODINGS = (
    *(f"cp{code_page}" for code_page in (*range(1250, 1259), 437, 737, 850, 852, 857, 866, 874)),
    *(f"iso8859_{code_page}" for code_page in (2, 5, 7, 15)),
    *("koi8_u", "mac_roman"),
)
# Letters that Unicode does not decompose into an ASCII letter and diacritics.
_ROMANIZATIONS = {
    "łøđðħıæœþ": "l,o,d,d,h,i,ae,oe,th",
    "абвгґдеєжзиіјклљмнњ": "a,b,v,g,g,d,e,e,zh,z,i,i,j,k,l,lj,m,n,nj",
    "опрстћђуфхцчџшщъыьэюя": "o,p,r,s,t,c,d,u,f,h,ts,ch,dz,sh,shch,,y,,e,yu,ya",
    "αβγδεζηθικλμνξοπρστυφχψω": "a,v,g,d,e,z,i,th,i,k,l,m,n,x,o,p,r,s,t,y,f,ch,ps,o",
}
_TRANSLITERATION = {
    ord(letter): spelling
    for letters, spellings in _ROMANIZATIONS.items()
    for letter, spelling in zip(letters, spellings.split(","), strict=True)
}
# Alternative romanisations, each replaced by one representative, in this order.
_EQUIVALENTS = (
    *(("ae", "a"), ("oe", "o"), ("ue", "u"), ("aa", "a"), ("dj", "d"), ("kh", "h"), ("ph", "f")),
    *(("x", "ks"), ("w", "v"), ("j", "i"), ("y", "i"), ("ii", "i")),
)


@dataclass(frozen=True)
class Patient:
    description: str = field(default="", repr=False)

    @cached_property
    def key(self) -> str:
        """Return a short digest that tells patients apart; empty for a placeholder or a location."""
        words, _, has_location = _parse_description(self.description)
        return hash_json(self._list_words())[:8] if self.is_identified or (words and not has_location) else ""

    @cached_property
    def is_identified(self) -> bool:
        """Return whether the description is surely one person's. A bare code, such as `K7`, may be a bed's.

        A birth date or a record number always counts. A name, or a code beside a sex or a word such as `subject`,
        counts only if no word names a location.
        """
        words, text, has_location = _parse_description(self.description)
        if _BIRTH_DATE.search(text) or _RECORD_NUMBER.search(text):
            return True
        if has_location or not words:
            return False
        # A number after the last word, as in `Aurora 4`, makes that word a label rather than a name.
        is_name = not re.search("[0-9]", words[-1]) and any(len(word) > 1 for word in words)
        return is_name or bool(_SEX.search(text) or _SUBJECT_CODE.search(text))

    @property
    def description_hash(self) -> str:
        """Return a digest of all non-blank words. Anonymous patients may still differ in sex or birth year."""
        return hash_json([word for word in self._list_words() if not _BLANK_WORD.fullmatch(word)])

    @property
    def checksum(self) -> str:
        """Return 16 bits of `description_hash`: enough to tell two patients apart, too few to recover a name."""
        return self.description_hash[:4]

    def mask_name(self, texts: list[str]) -> list[str]:
        """Return the texts with an X for each word of the patient's name or code, in any spelling."""
        words = _decode_words(self.description)
        name_keys = {key for word in words for key in _compute_keys(word)}
        unspaced_names = _list_unspaced_substrings(words)

        def mask_word(word: re.Match[str]) -> str:
            stems = {stem for key in _compute_keys(word[0]) for stem in _list_stems(key)}
            return "X" if stems & name_keys else word[0]

        def mask_text(text: str) -> str:
            text = unicodedata.normalize("NFC", text)
            for name in unspaced_names:
                text = text.replace(name, "X")
            return _WORD.sub(mask_word, text)

        return [mask_text(text) for text in texts]

    def _list_words(self) -> list[str]:
        return [_strip_diacritics(word) for word in _WORD.findall(self.description)]


def _parse_description(description: str) -> tuple[list[str], str, bool]:
    """Return the words that are no placeholders, the text without locations, and whether it named one."""
    text = _PLACEHOLDER_PHRASE.sub(" ", description)
    words = [word for word in _WORD.findall(_strip_diacritics(text)) if not _PLACEHOLDER_WORD.fullmatch(word)]
    text, location_count = _LOCATION.subn(" ", _strip_diacritics(_CAMEL_CASE.sub("_", text)))
    return words, text, location_count > 0


def _compute_keys(word: str) -> set[str]:
    """Return the spelling keys of `word` and of its parts, except for those that cannot be a name."""
    forms = {word, *_WORD_BOUNDARY.split(word)}
    if len(ascii_form := word.encode("ascii", "ignore").decode()) >= _MIN_STEM_LENGTH:
        forms.add(ascii_form)
    return {
        _normalize_spelling(form)
        for form in forms
        if form and not _NON_NAME_WORD.fullmatch(_strip_diacritics(form))
    }


def _list_stems(key: str) -> list[str]:
    """Return `key`, and the names of which it may be an inflection, as `Anns` and `Kowalskiego` are."""
    lengths = range(max(_MIN_STEM_LENGTH, len(key) - _MAX_SUFFIX_LENGTH), len(key))
    return [key, *(key[:length] for length in lengths), *([key.removesuffix("s")] if len(key) > 3 else [])]


def _list_unspaced_substrings(words: set[str]) -> list[str]:
    """Return, longest first, all substrings of two or more characters in scripts that do not separate words."""
    substrings = {
        run[start:stop]
        for word in words
        for run in _UNSPACED_SCRIPT.findall(word)
        for start in range(len(run))
        for stop in range(start + 2, len(run) + 1)
    }
    return sorted(substrings, key=lambda substring: (-len(substring), substring))


def _decode_words(description: str) -> set[str]:
    """Return the words of a header field under every encoding that it may have.

    `description` was decoded as latin-1, or as UTF-8 with surrogateescape. Headers declare no encoding,
    and the words of a wrong one match no real text, so none has to be chosen.
    """
    is_latin_1 = all(ord(character) < 256 for character in description)
    content = description.encode("latin-1" if is_latin_1 else "utf-8", "surrogateescape")
    try:
        text, encodings = content.decode(), _MULTIBYTE_ENCODINGS
    except UnicodeDecodeError:
        text, encodings = description, (*_MULTIBYTE_ENCODINGS, *_SINGLE_BYTE_ENCODINGS)
    # An exporter that is limited to ASCII writes `M?ller`.
    words = _split_words(text) | _split_words(re.sub("[?\ufffd]", "", text))
    for encoding in encodings:
        # Under a wrong encoding, an ASCII word may be a fragment, such as `on` of `Léon`.
        words |= {word for word in _split_words(content.decode(encoding, "replace")) if not word.isascii()}
    return words


def _split_words(text: str) -> set[str]:
    return set(_WORD.findall(unicodedata.normalize("NFKC", text)))


def _strip_diacritics(word: str) -> str:
    """Return `word` in lower case without combining marks."""
    letters = unicodedata.normalize("NFKD", word.casefold())
    return "".join(letter for letter in letters if not unicodedata.combining(letter))


def _normalize_spelling(word: str) -> str:
    """Return a key that is equal for `Müller`, `Mueller` and `MULLER`, or for `Иванов` and `Iwanow`."""
    key = _strip_diacritics(word).replace("ου", "ou").translate(_TRANSLITERATION)  # noqa: RUF001
    for spelling, representative in _EQUIVALENTS:
        key = key.replace(spelling, representative)
    return key
