"""The designs that come with simstudy."""

from pathlib import Path

_PACKAGE = Path(__file__).parents[2]
CONF = (_PACKAGE / "conf" if (_PACKAGE / "conf").is_dir() else _PACKAGE.parent / "conf").resolve()


def presets() -> dict[str, str]:
    """Each preset's name, with the comment on its first line."""
    files = sorted(CONF.glob("*.yaml"))
    return {file.stem: file.read_text("utf-8").partition("\n")[0].lstrip("# ") for file in files}
