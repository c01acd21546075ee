"""Adding decoders to the config file, listing them and removing them."""

from dataclasses import dataclass
from pathlib import Path

from flowtap_store.config_editing import read_document, write_document
from flowtap_store.decoders import configured_decoders
from flowtap_store.decoders.decoder import Decoder
from flowtap_store.errors import NotFoundError, UsageError
from flowtap_store.settings import config_file, split_paths


@dataclass(frozen=True)
class DecoderInfo:
    file: Path
    filter: str
    can_encode: bool
    problem: str | None


def list_decoders() -> list[DecoderInfo]:
    """Return the decoders in the order in which they are tried. Each file is run, to see that it loads."""
    return [_inspect(decoder) for decoder in configured_decoders()]


def add_decoder(file: Path) -> DecoderInfo:
    """Check a file, and name it in the config file.

    Raises:
        UsageError: It is no decoder.
    """
    info = _inspect(Decoder(file.expanduser().resolve()))
    if info.problem:
        raise UsageError(f"{file} was not added. {info.problem}")
    saved = _saved_files()
    if info.file not in saved:
        _save([*saved, info.file])
    return info


def remove_decoder(name: str) -> Path:
    """Take a decoder out of the config file, by its path or its file's name. The file itself stays."""
    saved = _saved_files()
    found = [file for file in saved if file == Path(name).expanduser().resolve()]
    found = found or [file for file in saved if name in (file.name, file.stem)]
    if not found:
        raise NotFoundError(f"{config_file()} names no decoder {name}. See `flowtap decoder list`.")
    if len(found) > 1:
        raise UsageError(f"Several decoders are called {name}. Give the whole path.")
    _save([file for file in saved if file != found[0]])
    return found[0]


def _inspect(decoder: Decoder) -> DecoderInfo:
    try:
        return DecoderInfo(decoder.path, decoder.filter_text, "encode" in decoder.functions(), None)
    except UsageError as error:
        return DecoderInfo(decoder.path, decoder.filter_text, False, str(error))


def _saved_files() -> list[Path]:
    saved = read_document().unwrap().get("flowtap", {}).get("decoders", [])
    return [config_file().parent / Path(file).expanduser() for file in split_paths(saved)]


def _save(files: list[Path]) -> None:
    document = read_document()
    document.setdefault("flowtap", {})["decoders"] = [str(file) for file in files]
    write_document(document)
