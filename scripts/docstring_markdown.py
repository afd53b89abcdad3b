"""Turns the package's docstrings, which are written for `help()`, into Markdown for the site. mkdocs.yml loads this."""

import re
from typing import Any

import griffe


class DocstringMarkdown(griffe.Extension):
    """Puts examples into code blocks, and makes links of the pages that a docstring names."""

    def on_instance(self, *, obj: griffe.Object, **_: Any) -> None:
        if obj.docstring:
            text = re.sub(r"(?m)^>>> .*(\n.+)*", r"```pycon\n\g<0>\n```", obj.docstring.value)
            obj.docstring.value = re.sub(r"\bdocs/([\w/-]+\.md)", r"[\g<0>](\1)", text)
