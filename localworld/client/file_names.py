"""The name for an exported value, which is safe whoever chose it."""

_LONGEST_NAME_BYTES = 255


def file_name(name: str, stem: str) -> str:
    """It names no other folder and no hidden file. A bare suffix gets the `stem`."""
    name = "".join(c if c.isprintable() and c not in "/\\" else "_" for c in name)
    if name[:1] in ("", "."):
        name = stem + name
    return name.encode()[-_LONGEST_NAME_BYTES:].decode(errors="ignore").lstrip(".") or stem
