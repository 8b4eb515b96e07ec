"""Removal of passwords and queries, such as an Azure SAS token, from URIs in any text."""

import re

_SCHEME = r"[A-Za-z][A-Za-z0-9+.-]*://"
# A password may contain an unescaped "/" or "?". "host:8020/run@2" has a port instead, but the
# URI of a bucket never has one.
_USER_AND_PASSWORD = re.compile(
    r"((?:s3|gs|gcs)://|://(?![^/:]*:\d+[/?]))[^/?@:\[\s]*:[^@\s]*@(?:[^/?\s]*@)?"
)
# A user name alone may be a token, except on Azure, where it is the container.
_USER = re.compile(r"(?<!abfs)(?<!abfss)://[^/?\s]*@")
_QUERY = re.compile(r"(://[^?\n]*)\?[^\s=]*=(?:\S*[^\s'\".,:)])?")


def is_uri(text: str) -> bool:
    """Return whether `text` starts with a scheme such as "s3://"."""
    return re.match(_SCHEME, text) is not None


def redact_uri(uri: str) -> str:
    """Return one URI without its credentials and its query."""
    return _remove_credentials(uri).partition("?")[0]


def redact_text(text: str) -> str:
    """Remove the credentials and the query from every URI in a message."""
    return _QUERY.sub(r"\1", _remove_credentials(text))


def redact_exception(error: BaseException | None) -> None:
    """Redact `error` and the exceptions chained to it in place, for tracebacks and loggers."""
    while error is not None:
        error.args = tuple(redact_text(arg) if isinstance(arg, str) else arg for arg in error.args)
        if isinstance(error, OSError):
            for attribute in ("strerror", "filename"):
                if isinstance(value := getattr(error, attribute), str):
                    setattr(error, attribute, redact_text(value))
        error = error.__context__


def _remove_credentials(text: str) -> str:
    return _USER.sub("://", _USER_AND_PASSWORD.sub(r"\1", text))
