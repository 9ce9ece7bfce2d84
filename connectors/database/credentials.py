"""Finding the password in a database address, so that no message or file repeats it."""

import os
import re
from urllib.parse import quote, unquote

_MASK = "***"
_SETTING = re.compile(
    r"""(\b(?:ssl)?(?:password|passwd|pwd)\s*=\s*)('(?:\\.|[^'\\])*'|(?:(?![&\s]\w+=).)+)""",
    re.IGNORECASE | re.DOTALL,
)
_IN_URL = re.compile(r"(://[^\s'/:@]*:)[^\s']+@")
_IN_TEXT = re.compile(r"('[^']*\bpassword\s*=\s*)[^'\s]+", re.IGNORECASE)


def split_password(url: str) -> tuple[str, str | None, str]:
    """The text before the password of `scheme://user:password@host`, it, and the text after.

    People paste passwords without escaping them, so it runs to the last @ before the options.
    """
    user = re.match(r"[^:/]*://[^:/?]*:", url)
    if user is None:
        return url, None, ""
    rest = url[user.end() :]
    at = re.split(r"\?\w+=", rest, maxsplit=1)[0].rfind("@")
    if at < 0 and not re.match(r"\d*[/?,]", rest):  # What follows the colon is not a port.
        at = rest.rfind("@")
    return (url, None, "") if at < 0 else (user[0], rest[:at], rest[at:])


def escaped(url: str) -> str:
    """`url` with its passwords escaped. A driver quotes back the pieces that it cannot parse."""

    def escape(password: str) -> str:
        literal = re.search("%(?![0-9a-fA-F]{2})|%00", password)
        return quote(password if literal else unquote(password, errors="surrogateescape"),
                     safe="", errors="surrogateescape")  # fmt: skip

    if "://" not in url:
        return url
    before, password, after = split_password(url)
    if password is None:
        return _SETTING.sub(lambda found: found[1] + escape(found[2]), url)
    after = _SETTING.sub(lambda found: found[1] + escape(found[2]), after)
    return before.replace("@", "%40") + escape(password) + after


def masked(url: str) -> str:
    """`url` as it may be shown."""
    before, password, after = split_password(url)
    shown = url if password is None else before + _MASK + after
    return _SETTING.sub(rf"\1{_MASK}", shown)


def scrubbed(message: str, url: str) -> str:
    """A driver's message, without the passwords of `url` or of the environment."""
    given = [split_password(url)[1], os.environ.get("PGPASSWORD")]
    for _, value in _SETTING.findall(url):
        given += [value, *value.strip("'").split()]
    forms = {form for password in filter(None, given) for form in (password, unquote(password))}
    for form in sorted(forms, key=len, reverse=True):
        # A short password is masked only as a whole word, or the message would be unreadable.
        pattern = re.escape(form) if len(form) > 5 else rf"(?<!\w){re.escape(form)}(?!\w)"
        message = re.sub(pattern, _MASK, message)
    return _IN_TEXT.sub(rf"\1{_MASK}", _IN_URL.sub(rf"\1{_MASK}@", message))


def holds_password(sql: str) -> bool:
    """Whether a query carries an address with a password, as those for remote tables may."""
    return bool(_IN_URL.search(sql) or _IN_TEXT.search(sql))
