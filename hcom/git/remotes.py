"""One address for a remote, however it is reached.

An address is `host/path` in lower case. The user, the password and the query, any of which can be
a credential, are left out. Where a forge spells SSH and HTTPS differently, one spelling stands for
all.
"""

import os
import re

_SCHEME = re.compile(r"[a-z][a-z0-9+.-]*://", re.I)
_ADDRESS = re.compile(
    r"([\w.-]+)(?::\d+(?=/))?[:/]/*+([\w./~%+-]{1,2000}?)(?:\.git)?/*+(?:[?#].*)?"
)
_SCP = re.compile(r"((?:[^/:]*@)?[\w.-]+):(?!//)(.*)")
_SCP_WITH_PORT = re.compile(r"([^/:\[]*)\[([^/\]]+:\d+)\]:(.*)")
# Azure's older form for SSH names the organisation only as the user.
_AZURE_BY_USER = re.compile(r"ssh://([\w-]+)@vs-ssh\.visualstudio\.com(?::\d+)?/(?!v3/)(.*)", re.I)
_CODECOMMIT_HELPER = re.compile(r"codecommit::([\w-]+)://(?:.*@)?(.*)")
_AZURE = r"dev.azure.com/\1/\2/_git/\3"
# Applied in order, each to the result of the last.
_SPELLINGS = (
    (r"(?:www|ssh|altssh)\.((?:github\.com|gitlab\.com|bitbucket\.org|codeberg\.org)/.*)", r"\1"),
    (r"(?:ssh\.dev\.azure|vs-ssh\.visualstudio)\.com/v3/([^/]+)/([^/]+)/([^/]+)", _AZURE),
    (r"([\w-]+)\.visualstudio\.com/(?:defaultcollection/)?(.*)", r"dev.azure.com/\1/\2"),
    (r"(.*)/_(?:git|ssh)/(?:_optimized/|_full/)?([^/]+)", r"\1/_git/\2"),
    # Azure leaves out a project that has its repository's name.
    (r"dev\.azure\.com/([^/]+)/_git/([^/]+)", r"dev.azure.com/\1/\2/_git/\2"),
    (r"git-codecommit-fips\.(.*)", r"git-codecommit.\1"),
    # Bitbucket Server serves HTTPS under /scm, which on GitLab would be a group's name.
    (r"(?!gitlab\.)([^/]+)/(?:[^/]+/)?scm/([^/]+/[^/]+)", r"\1/\2"),
)


def public_address(url: str) -> str:
    """The same for every way to reach a remote, or '' for a local or odd one."""
    if helper := _CODECOMMIT_HELPER.fullmatch(url):
        url = f"https://git-codecommit.{helper[1]}.amazonaws.com/v1/repos/{helper[2]}"
    elif azure := _AZURE_BY_USER.fullmatch(url):
        url = f"https://{azure[1]}.visualstudio.com/{azure[2]}"
    elif scp := _SCP_WITH_PORT.fullmatch(url):
        url = f"ssh://{scp[1]}{scp[2]}/{scp[3]}"
    elif not os.path.isabs(url) and (scp := _SCP.fullmatch(url)):
        url = f"ssh://{scp[1]}/{scp[2]}"  # This form has no port, so digits begin the path.
    return canonical(literal_address(url.lower().replace(" ", "%20")))


def canonical(address: str) -> str:
    for spelling, usual in _SPELLINGS:
        if match := re.fullmatch(spelling, address):
            address = match.expand(usual)
    return address


def literal_address(url: str) -> str:
    """The address as it is spelt. hcom 0.1.0 linked projects by this, so it must not change."""
    scheme = _SCHEME.match(url)
    rest = url[scheme.end() :] if scheme else url
    if url.startswith("file:") or os.path.isabs(url):
        return ""
    if not scheme and ":" not in rest.partition("/")[0]:
        return ""
    user, _, rest = rest.rpartition("@")
    match = _ADDRESS.fullmatch(rest)
    if not match or ("?" in user and "=" in user):  # That @ was in the query.
        return ""
    return f"{match[1]}/{match[2]}".lower()
