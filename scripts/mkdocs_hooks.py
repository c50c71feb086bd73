"""For `mkdocs build`. The site holds only docs/, so a link to any other file becomes its path."""

import posixpath
import re
from typing import Any


def on_page_markdown(markdown: str, page: Any, **_: object) -> str:
    def replace(link: re.Match[str]) -> str:
        path = posixpath.normpath(posixpath.join(posixpath.dirname(page.file.src_uri), link[2]))
        if not path.startswith("../"):
            return link[0]
        path = path.removeprefix("../")
        return f"`{path}`" if path in link[1] else f"{link[1]} (`{path}`)"

    return re.sub(r"\[([^\]]*)\]\((\.\./[^)#]*)[^)]*\)", replace, markdown)
