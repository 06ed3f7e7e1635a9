"""Escaping of user-supplied text for a terminal."""


def escape_control_characters(text: str) -> str:
    """Replace each unprintable character, newlines included, with its backslash escape."""
    return "".join(character if character.isprintable() else ascii(character)[1:-1] for character in text)


def escape_lines(text: str) -> str:
    """Apply `escape_control_characters` to each line, and keep the newlines."""
    return "\n".join(map(escape_control_characters, text.split("\n")))
