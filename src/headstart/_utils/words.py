"""Wording that messages, the terminal and reports share."""


def counted(count: int, noun: str) -> str:
    """Return "1 row" or "1,200 rows"."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def rounded(value: float, digits: int = 3) -> str:
    """Return a number to a few significant figures, with an exponent only if it is extreme."""
    short = float(f"{value:.{digits}g}")
    return f"{short:,.0f}" if 10**digits <= abs(short) < 1e12 else f"{short:,.{digits}g}"


def printable(text: str, keep: str = "") -> str:
    """Spell out the characters that cannot be seen or that a terminal would obey, but `keep`."""
    return "".join(c if c.isprintable() or c in keep else ascii(c)[1:-1] for c in text)
