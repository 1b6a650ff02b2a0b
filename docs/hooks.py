"""Adapt the manual and the docstrings, which are written to be run, for MkDocs."""

import re

import griffe


def on_page_markdown(markdown, **_):
    """Drop the word after a code block's language. It names a backend, for the tests."""
    return re.sub(r"(?m)^```python \w+$", "```python", markdown)


class Examples(griffe.Extension):
    """Give a short docstring's example the heading that makes it render as code."""

    def on_instance(self, *, obj, **_):
        if obj.docstring and "\nExamples\n" not in obj.docstring.value:
            text = obj.docstring.value
            obj.docstring.value = text.replace("\n>>> ", "\nExamples\n--------\n>>> ", 1)
