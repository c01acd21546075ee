"""Turning a `.proto` file or a descriptor set into the descriptor set that the store keeps."""

import subprocess
import sys
from graphlib import CycleError, TopologicalSorter
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory

from google.protobuf.descriptor_pb2 import FileDescriptorProto, FileDescriptorSet
from google.protobuf.message import DecodeError

from flowtap_store.codecs.protobuf_schema import definitions_of
from flowtap_store.errors import RefusedError, UsageError
from flowtap_store.units import MB, format_size

MAX_SCHEMA_BYTES = 32 * MB
_STANDARD_FILES = {
    f"google/protobuf/{name}.proto": f"google.protobuf.{name}_pb2"
    for name in ("any", "descriptor", "duration", "empty", "field_mask", "struct", "timestamp", "wrappers")
}
_COMMON_PACKAGES = ("google.api", "google.longrunning", "google.rpc", "google.type")

type Files = dict[str, FileDescriptorProto]
"""The files of a schema, by name."""


def read_schema_file(path: Path, include: list[Path]) -> bytes:
    """Return a file's schema, with all that it imports.

    Raises:
        UsageError: It cannot be read, or is not a valid schema.
        RefusedError: It is too large.
    """
    try:
        with path.open("rb") as file:
            data = file.read(MAX_SCHEMA_BYTES + 1)
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}. Name a .proto file or a descriptor set.") from None
    if len(data) > MAX_SCHEMA_BYTES:
        raise RefusedError(f"{path} is over the limit of {format_size(MAX_SCHEMA_BYTES)}. Add its services one by one.")
    if path.suffix.lower() == ".proto":
        data = _compile(path, include)
    try:
        files = {file.name: file for file in FileDescriptorSet.FromString(data).file}
    except DecodeError:
        files = {}
    if not files:
        raise UsageError(f"{path} is no descriptor set. Make one with protoc or buf, or name a file ending in .proto.")
    return as_descriptor_set(files)


def missing_imports(files: Files) -> list[str]:
    """Return the names of the files that are imported, but are not there."""
    return sorted({name for file in files.values() for name in file.dependency if name not in files})


def as_descriptor_set(files: Files) -> bytes:
    """Check a schema, add the standard files that it imports, and put each file after its imports.

    Raises:
        UsageError: It is not whole, or not valid.
    """
    files = dict(files)
    for name in missing_imports(files):
        if name not in _STANDARD_FILES:
            raise UsageError(f"The schema lacks {name[:200]}, which it imports. Make it with protoc --include_imports.")
        files[name] = FileDescriptorProto.FromString(import_module(_STANDARD_FILES[name]).DESCRIPTOR.serialized_pb)
    for file in files.values():
        file.ClearField("source_code_info")  # The comments, which may be most of its size.
    try:
        order = TopologicalSorter({name: file.dependency for name, file in files.items()}).static_order()
        descriptors = FileDescriptorSet(file=[files[name] for name in order]).SerializeToString()
        definitions_of(descriptors)
    except (CycleError, TypeError) as error:
        raise UsageError(f"The schema is not valid: {str(error.args[0])[:300]}. Make it again with protoc.") from None
    return descriptors


def _compile(path: Path, include: list[Path]) -> bytes:
    """Run protoc. It runs as a child, because it prints its errors."""
    if not find_spec("grpc_tools"):
        raise UsageError(
            "Reading .proto files needs an extra: install flowtap[protobuf]. "
            "Or add a descriptor set, from protoc --include_imports --descriptor_set_out=FILE."
        )
    path = path.resolve()
    # An import is written from the root of its project, which is one of the folders above the file.
    folders = [str(folder) for folder in (path.parent, *map(Path.resolve, include), *path.parent.parents)]
    with TemporaryDirectory(prefix="flowtap-") as temporary:
        output = Path(temporary) / "descriptors"
        command = [sys.executable, "-P", "-m", "grpc_tools.protoc", "--include_imports", f"-o{output}"]
        command += [f"-I{folder}" for folder in (*folders, *_common_imports())]
        finished = subprocess.run([*command, str(path)], capture_output=True, encoding="utf-8", errors="replace")
        if finished.returncode == 0:
            return output.read_bytes()
    errors = [line for line in finished.stderr.splitlines() if "warning:" not in line]
    raise UsageError(
        f"{path.name} does not compile: {' '.join(errors[:3])} "
        "Correct it or, if an import is missing, name its folder with --include."
    )


def _common_imports() -> list[str]:
    """Tell protoc where Google's common files, such as `google/api/annotations.proto`, are installed."""
    mappings = []
    for package in _COMMON_PACKAGES:
        spec = find_spec(package)
        if spec:
            mappings += [f"{package.replace('.', '/')}={folder}" for folder in spec.submodule_search_locations or ()]
    return mappings
