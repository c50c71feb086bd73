"""This installation of blindsum as a wheel that asks only for what a site's node imports."""

import base64
import hashlib
import io
import re
import zipfile
from importlib import metadata, resources
from pathlib import Path

# Of the dependencies in pyproject.toml, which has their versions.
SITE_NEEDS = (
    *("chardet", "cryptography", "flwr", "gmpy2", "lazy-loader", "loky", "msgspec", "numba"),
    *("numpy", "pandas", "rich", "safetensors", "tenseal", "xxhash"),
)
_LAYERS = ("configs", "crypto", "sim", "strategies", "tasks")
_SOURCES = (".py", ".pyi", ".typed", ".yaml", ".cu", ".jinja")


def _description(version: str) -> str:
    about = metadata.metadata("blindsum")
    needs = [
        x for x in metadata.requires("blindsum") or () if re.split(r"[^\w-]", x)[0] in SITE_NEEDS
    ]
    lines = [
        *("Metadata-Version: 2.4", "Name: blindsum", f"Version: {version}"),
        *(f"{key}: {about[key]}" for key in ("Summary", "License-Expression", "Requires-Python")),
        *(f"Requires-Dist: {need}" for need in needs if "extra ==" not in need),
        # The parties of a run must have the same one.
        f"Requires-Dist: tenseal=={metadata.version('tenseal')}",
    ]
    return "\n".join([*lines, ""])


def site_wheel() -> tuple[str, bytes]:
    """Its file name and its bytes, which are the same for the same source."""
    version, files = f"{metadata.version('blindsum').partition('+')[0]}+site", dict[str, bytes]()
    for layer in _LAYERS:
        root = Path(str(resources.files(f"blindsum.{layer}")))
        for path in sorted(path for path in root.rglob("*") if path.suffix in _SOURCES):
            files[f"blindsum/{layer}/{path.relative_to(root).as_posix()}"] = path.read_bytes()
    installed, info = metadata.distribution("blindsum"), f"blindsum-{version}.dist-info"
    texts = {name: installed.read_text(name) for name in ("entry_points.txt", "licenses/LICENSE")}
    texts["METADATA"] = _description(version)
    texts["WHEEL"] = "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n"
    files |= {f"{info}/{name}": text.encode() for name, text in texts.items() if text}
    record = [
        f"{name},sha256={base64.urlsafe_b64encode(hashlib.sha256(x).digest()).decode()[:43]},{len(x)}"
        for name, x in files.items()
    ]
    files[f"{info}/RECORD"] = "\n".join([*record, f"{info}/RECORD,,", ""]).encode()
    with zipfile.ZipFile(data := io.BytesIO(), "w") as archive:
        for name, content in files.items():
            archive.writestr(zipfile.ZipInfo(name), content, zipfile.ZIP_DEFLATED)
    return f"blindsum-{version}-py3-none-any.whl", data.getvalue()
