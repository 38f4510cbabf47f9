"""A check for the study's retrieval suite. It needs no gold answer, and is copied beside the suite."""

import re

import Stemmer
from bm25s.stopwords import STOPWORDS_EN_PLUS

from redraft import Evidence, Observation, Subject

ENOUGH = 0.6


def terms(text: str) -> dict[str, str]:
    stemmer = Stemmer.Stemmer("english")
    return {stemmer.stemWord(word): word for word in re.findall(r"\w+", text.lower()) if word not in STOPWORDS_EN_PLUS}


def covers_question(subject: Subject) -> Observation:
    asked = terms(subject.case["question"])
    found = terms(" ".join(passage["text"] for passage in subject.steps["passages"]))
    lacking = [word for stem, word in asked.items() if stem not in found]
    return Observation(
        passed=len(lacking) <= (1 - ENOUGH) * len(asked) + 1e-9,
        expected="an answer from text that is about the question",
        observed="the text was about something else",
        evidence=Evidence.absent(" ".join(lacking)),
    )
