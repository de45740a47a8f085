"""This package as a wheel, for workers that do not have it. It needs no source checkout."""

import zipfile
from importlib import import_module, metadata
from pathlib import Path

_PACKAGES = ("delayed_ops", "delayed_ops.pipelines", "delayed_ops.schemas")


def write_wheel(folder: str) -> str:
    """Pack the very files that are running, however they were installed."""
    installed = metadata.distribution("delayed-ops")
    name = f"delayed_ops-{installed.version}"
    fields = ["Metadata-Version: 2.1", "Name: delayed-ops", f"Version: {installed.version}"]
    # Workers install no extras, and those that read Kafka need its client.
    needs = (need.removesuffix('; extra == "kafka"') for need in installed.requires or ())
    fields += [f"Requires-Dist: {need}" for need in needs if "extra ==" not in need]
    contents = {
        f"{name}.dist-info/METADATA": "\n".join(fields).encode(),
        f"{name}.dist-info/WHEEL": b"Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any",
    }
    for package in _PACKAGES:  # An editable install keeps them in folders of their own.
        root = Path(import_module(package).__path__[0])
        for file in root.rglob("*"):
            if file.is_file() and "__pycache__" not in file.relative_to(root).parts:
                path = Path(*package.split("."), file.relative_to(root))
                contents[path.as_posix()] = file.read_bytes()
    record = f"{name}.dist-info/RECORD"
    contents[record] = "".join(f"{path},,\n" for path in (*contents, record)).encode()

    wheel = str(Path(folder, f"{name}-py3-none-any.whl"))
    with zipfile.ZipFile(wheel, "w", zipfile.ZIP_DEFLATED) as archive:
        for entry, data in contents.items():
            archive.writestr(entry, data)
    return wheel
