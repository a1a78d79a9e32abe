"""A MkDocs hook, which puts the help of every command on its reference page."""

from neural_harmonics.cli import COMMANDS, parser_for

MARKER = "<!-- The help of every command goes here. -->"


def on_page_markdown(markdown: str, **_: object) -> str:
    if MARKER not in markdown:
        return markdown
    sections = (f"## {name}\n\n```text\n{parser_for(name).format_help()}```\n" for name in COMMANDS)
    return markdown.replace(MARKER, "\n".join(sections))
