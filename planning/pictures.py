"""Reading every case's pictures before anything is spent."""

from collections.abc import Sequence
from functools import cache

from redraft.contracts.candidate import Case, names_for
from redraft.contracts.errors import Problem, TrialFailed
from redraft.contracts.judges import Judge
from redraft.contracts.pictures import REFERENCE, Picture
from redraft.engine.pictures import picture_names
from redraft.readers.pictures import PictureFolders
from redraft.readers.suite import LoadedSuite

_MOST_PROBLEMS = 10
# Stands for one that a step or a check has yet to make.
_UNMADE = Picture(id="", media_type="", width=1280, height=1280)


def largest_pictures(loaded: LoadedSuite, folders: PictureFolders, cases: Sequence[Case]) -> dict[int, list[Picture]]:
    """By `id` of each step or judge, the most that a case has it sent. Raises BadInput."""
    problems, largest = list[Problem](), dict[int, list[Picture]]()

    @cache
    def read(name: str) -> Picture:
        return _UNMADE if REFERENCE.fullmatch(name) else folders.read(name).model_copy(update={"data": ""})

    for path, part, images in loaded.suite.picture_takers():
        known = [template for template in images if template.mentions.names <= {"case"}]
        most: list[Picture] = []
        for case in cases if known else ():
            if len(problems) >= _MOST_PROBLEMS or (isinstance(part, Judge) and not case.meets(part.when)):
                continue
            try:
                names = names_for(case, {}, ())
                pictures = [read(name) for template in known for name in picture_names(template, names)]
                most = max(most, pictures, key=lambda each: (len(each), sum(p.width * p.height for p in each)))
            except TrialFailed as error:
                problems.append(Problem((*path, "images"), f"case '{case.id}': {error}."))
        unmade = len(images) - len(known) + (len(part.screenshots) if isinstance(part, Judge) else 0)
        largest[id(part)] = most + [_UNMADE] * unmade
    loaded.refuse(problems)
    return largest
