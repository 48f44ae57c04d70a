"""Opening a zip file that a user brings."""

import errno
import lzma
import struct
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from bench.errors import UserError

_METHODS = (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED, zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA)
_ENCRYPTED = 0x1
_FAULTS = (zipfile.BadZipFile, zlib.error, lzma.LZMAError, struct.error, EOFError)


@contextmanager
def opened_zip(path: Path, content: IO[bytes] | None = None) -> Iterator[zipfile.ZipFile]:
    """Yield the archive. A fault of it, which may only show inside the block, is named."""
    try:
        with zipfile.ZipFile(content or path) as archive:
            for member in archive.infolist():
                if member.flag_bits & _ENCRYPTED:
                    raise UserError(f"{path} is encrypted. Pack it again without a password.")
                if member.compress_type not in _METHODS:
                    method = zipfile.compressor_names.get(member.compress_type, "an unknown method")  # type: ignore[attr-defined]
                    raise UserError(
                        f"{path} is packed with {method}, which Python cannot unpack. "
                        "Pack it again with plain Deflate."
                    )
            yield archive
    except (*_FAULTS, NotImplementedError, UnicodeDecodeError, OSError) as error:
        if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
            raise
        raise UserError(
            f"{path} is not a readable zip file: {str(error) or 'it is cut short'}."
        ) from error
