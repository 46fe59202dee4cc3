"""The stored form of a user's model: a ZIP archive with its pickle and a copy of the code that it was fitted with.

The copy lets a run's model be loaded from any directory, and after the code has been edited. The archive's members are:

    format          the format version, as decimal text
    model.pickle    the model
    code/PATH       each of the user's files, by its path from the import root
"""

import io
import pickle
import sys
import tempfile
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from sensorimotor.store.user_code import remove_imported_modules
from sensorimotor_actors.errors import InputError

FORMAT_VERSION = 1
PICKLE_PROTOCOL = 5


def encode_model(model: Any, files: Mapping[str, bytes]) -> bytes:
    """Return the archive of `model` and the user's `files`. It has no timestamps, so equal models give equal bytes."""
    try:
        pickled_model = pickle.dumps(model, PICKLE_PROTOCOL)
    except (pickle.PicklingError, TypeError, AttributeError) as error:
        raise InputError(
            f"FitResult.model cannot be pickled: {error}. Define its classes and functions at module level."
        ) from None
    members = {"format": str(FORMAT_VERSION).encode(), "model.pickle": pickled_model}
    members.update({f"code/{path}": files[path] for path in sorted(files)})
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, content in members.items():
            archive.writestr(zipfile.ZipInfo(name), content)
    return buffer.getvalue()


def decode_model(data: bytes) -> Any:
    """Unpickle the model in the archive `data` with its own copy of the code. This runs that code.

    Modules of the same names that this process has imported are hidden meanwhile, and then restored.
    """
    with zipfile.ZipFile(io.BytesIO(data)) as archive, tempfile.TemporaryDirectory() as temporary_directory:
        version = int(archive.read("format"))
        if version > FORMAT_VERSION:
            raise InputError(f"the model has format {version}, and this release reads {FORMAT_VERSION}; upgrade it")
        source_names = [name for name in archive.namelist() if name.startswith("code/") and name.endswith(".py")]
        module_names = {Path(name).parts[1].removesuffix(".py") for name in source_names}
        archive.extractall(temporary_directory, [name for name in archive.namelist() if name.startswith("code/")])
        import_root = str(Path(temporary_directory, "code"))
        hidden_modules = remove_imported_modules(module_names)
        sys.path.insert(0, import_root)
        try:
            return pickle.loads(archive.read("model.pickle"))
        except ModuleNotFoundError as error:
            raise InputError(f"the model needs the module {error.name}; install it to load the model") from None
        finally:
            sys.path.remove(import_root)
            remove_imported_modules(module_names)
            sys.modules.update(hidden_modules)
