"""Builds the index of shared facts once, saves it, and maps it from disk."""

import hashlib
import json
import os
import shutil
import zlib
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import fields
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock
from huggingface_hub import constants
from tqdm.auto import tqdm

from ..facts import FACT_LENGTH, Corpus
from ..facts.building import MAX_FACTS, CorpusBuilder, too_many
from .arrow import saved_splits
from .encoding import File, check_encoding
from .fact_files import FactReader
from .rows import logger
from .sources import JSON_EXTENSIONS

# Raised whenever the same facts would give other arrays.
_INDEX_VERSION = 1
_MANIFEST = "index.json"
_ARRAYS = [field.name for field in fields(Corpus) if field.type is np.ndarray]
_VALUES = [field.name for field in fields(Corpus) if field.name not in (*_ARRAYS, "sources")]
# Fewer facts are indexed in a moment.
_QUICK = 20_000

# A file, a folder, a `Dataset` or a list, and its `header` and `encoding`.
_Source = tuple[Any, bool | None, str | None]


def index_facts(
    facts: Any,
    earlier: Corpus | None = None,
    fact_length: int = FACT_LENGTH,
    link_length: int = 3,
    known_tables: Sequence[list[int]] = (),
    *,
    header: bool | None = None,
    encoding: str | None = None,
    cache_dir: str | os.PathLike | None = None,
    progress: bool = True,
) -> Corpus:
    """The `facts` after the `earlier` ones. The arguments are those of `load_facts`, and the model's settings."""
    check_encoding(encoding)
    sources = [*(earlier.sources if earlier else ()), *((each, header, encoding) for each in _checked(facts))]
    counts = [_count(source) for source, _, _ in sources]
    if sum(filter(None, counts)) > MAX_FACTS:
        raise too_many(_name(sources[-1][0]))
    total = None if None in counts else sum(filter(None, counts))
    shown = progress and (total is None or total > _QUICK)
    build = partial(_build, sources, CorpusBuilder(fact_length, link_length), known_tables, total, shown)
    if all(isinstance(source, list) for source, _, _ in sources):
        corpus = build()
    else:
        settings = [_INDEX_VERSION, fact_length, link_length, [source[1:] for source in sources]]
        root = Path(cache_dir or Path(constants.HF_ASSETS_CACHE, "search-transformer"))
        # A file's new index takes the place of its old one.
        folder = root / _digest([settings, [_identity(source) for source, _, _ in sources]])[:24]
        root.mkdir(parents=True, exist_ok=True)
        names, contents = ([find(source) for source, _, _ in sources] for find in (_name, _content))
        with FileLock(folder.with_suffix(".lock")):
            if not _is_usable(folder, contents, known_tables):
                _save(build(), folder, {"contents": contents, "names": names, "known_tables": known_tables})
            corpus = _mapped(folder, names)
    corpus.sources = sources
    return corpus


def _checked(facts: Any) -> list[Any]:
    """A list of paths is several sources."""
    if isinstance(facts, list) and facts and all(isinstance(each, os.PathLike) for each in facts):
        return [source for path in facts for source in _checked(path)]
    if isinstance(facts, str | os.PathLike):
        if not os.path.isfile(facts) and (not os.path.isdir(facts) or saved_splits(Path(facts)) is None):
            raise FileNotFoundError(
                f"There is no file of facts {str(facts)!r:.200}. Check the path, or pass sentences in a list."
            )
        return [Path(facts)]
    if hasattr(facts, "features") and hasattr(facts, "__len__"):
        return [facts]
    if hasattr(facts, "to_dict") and hasattr(facts, "columns"):
        return [facts.to_dict("records")]
    if isinstance(facts, Mapping | bytes) or not isinstance(facts, Iterable):
        raise ValueError(
            f"The facts are a {type(facts).__name__}. Pass a file, one `Dataset`, or a list of sentences or of rows."
        )
    return [list(facts)]


def _name(source: Any) -> str:
    return str(source) if isinstance(source, Path) else "The list" if isinstance(source, list) else "The data set"


def _count(source: Any) -> int | None:
    """The number of rows or of lines, where that is quickly told."""
    if not isinstance(source, Path):
        return len(source)
    if source.is_dir():
        return sum(map(len, (saved_splits(source) or {}).values()))
    file = File(source, str(source))
    with file.open_bytes() as content:
        signature = content.read(4)
        if signature == b"PAR1":
            from pyarrow import ArrowException
            from pyarrow.parquet import read_metadata

            try:
                return int(read_metadata(content).num_rows)
            except ArrowException:
                return None
        # An object of JSON may have a line for each key.
        if signature == b"PK\x03\x04" or file.extension == JSON_EXTENSIONS[0]:
            return None
        count = 0
        while count <= MAX_FACTS and (chunk := content.read(2**24)):
            count += chunk.count(b"\n")
        return count


def _digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, default=repr).encode()).hexdigest()


def _identity(source: Any) -> str:
    return str(source.resolve()) if isinstance(source, Path) else "" if isinstance(source, list) else _content(source)


def _content(source: Any) -> str:
    """Changes whenever the facts do. A file's date would not, and a `Dataset` keeps such a mark itself."""
    if not isinstance(source, Path):
        return _digest(source) if isinstance(source, list) else source._fingerprint
    digest = hashlib.sha256()
    for path in filter(Path.is_file, [source, *sorted(source.rglob("*"))]):
        with path.open("rb") as file:
            hashlib.file_digest(file, lambda: digest)
    return digest.hexdigest()


def _build(
    sources: list[_Source], builder: CorpusBuilder, known: Sequence[list[int]], total: int | None, progress: bool
) -> Corpus:
    with tqdm(total=total, desc="facts", unit=" lines", unit_scale=True, disable=not progress, leave=False) as bar:

        def counted(entries: Iterable[Any]) -> Iterable[Any]:
            for entry in entries:
                bar.update(max(entry[1].count("\n"), 1) if isinstance(entry[1], str) else 1)
                yield entry

        for source, header, encoding in sources:
            before = len(builder)
            tables = [*known, *(table for table in builder.tables if table not in known)]
            for entries in FactReader(tables, header, encoding).parts(source):
                builder.add(counted(entries))
            if len(builder) == before:
                raise ValueError(f"{_name(source)} holds no facts. Write a sentence or a row on each line.")
    return builder.build(progress)


def _save(corpus: Corpus, folder: Path, origin: dict[str, Any]) -> None:
    """A process that has the old files mapped keeps them. The manifest comes last, so half an index is none."""
    shutil.rmtree(folder, ignore_errors=True)
    # The index holds the facts' text.
    folder.mkdir(mode=0o700, exist_ok=True)
    for name in _ARRAYS:
        np.save(folder / f"{name}.npy", getattr(corpus, name))
    manifest = {**origin, "values": {name: getattr(corpus, name) for name in _VALUES}}
    (folder / _MANIFEST).write_text(json.dumps({**manifest, "sum": _sum(folder, manifest)}))


def _sum(folder: Path, manifest: dict[str, Any]) -> int:
    total = zlib.crc32(json.dumps(manifest).encode())
    for name in _ARRAYS:
        with (folder / f"{name}.npy").open("rb") as file:
            while chunk := file.read(2**24):
                total = zlib.crc32(chunk, total)
    return total


def _is_usable(folder: Path, contents: list[str], known_tables: Sequence[list[int]]) -> bool:
    """The saved index is whole, is of these `contents`, and has its columns as the model knows them."""
    if not folder.exists():
        return False
    with suppress(OSError, ValueError, LookupError, TypeError, AttributeError):
        manifest = json.loads((folder / _MANIFEST).read_bytes())
        if manifest.pop("sum") == _sum(folder, manifest):
            if manifest["contents"] != contents:
                logger.warning("The facts have changed since they were indexed, so the index is built again.")
                return False
            tables = manifest["values"]["tables"]
            return manifest["known_tables"] == list(known_tables) or all(each in known_tables for each in tables)
    logger.warning(f"The index in {folder} is damaged, so it is built again.")
    return False


def _mapped(folder: Path, names: list[str]) -> Corpus:
    """Its sources have these `names` now, which may be other paths to the same files."""
    # As plain arrays, since indexing a `memmap` is several times slower.
    arrays: Any = {name: np.asarray(np.load(folder / f"{name}.npy", mmap_mode="r")) for name in _ARRAYS}
    manifest = json.loads((folder / _MANIFEST).read_bytes())
    corpus, renamed = Corpus(**manifest["values"], **arrays), sorted(zip(manifest["names"], names, strict=True))[::-1]
    corpus.files = [
        next((new + file.removeprefix(old) for old, new in renamed if file.startswith(old)), file)
        for file in corpus.files
    ]
    return corpus
