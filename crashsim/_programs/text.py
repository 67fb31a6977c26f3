"""Text from outside programs, made safe to print."""


def printable(text: str) -> str:
    """Others' text with control characters escaped, so that it cannot steer a terminal."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)
