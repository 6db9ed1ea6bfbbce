"""Who a request is from, in the same words as the Node package's bearerOrIpKey."""

import hashlib
import os
import secrets
from ipaddress import IPv4Address, IPv6Address, IPv6Network, ip_address

from fastapi import HTTPException, Request

# Stands in for your own token check.
KNOWN_TOKENS = os.environ.get("API_TOKENS", "").replace(",", " ").split()

IPV6_SUBNET = 56


def identify(request: Request) -> str:
    """An unverified token must not count: each invented one would get a fresh quota."""
    scheme, _, token = request.headers.get("authorization", "").strip().partition(" ")
    token = token.strip()
    if scheme.lower() == "bearer" and is_verified(token):
        return f"token:{hashlib.sha256(token.encode()).hexdigest()[:16]}"
    # uvicorn puts a forwarded address here only for the proxies in --forwarded-allow-ips.
    try:
        return f"ip:{ip_key(request.client.host if request.client else '')}"
    except ValueError:
        raise HTTPException(400, "The client's address is not an IP address") from None


def is_verified(token: str) -> bool:
    return any(secrets.compare_digest(token.encode(), known.encode()) for known in KNOWN_TOKENS)


def ip_key(host: str) -> str:
    address = ip_address(host.partition("%")[0])
    if isinstance(address, IPv4Address):
        return str(address)
    return str(wrapped_ipv4(address) or IPv6Network((address, IPV6_SUBNET), strict=False))


def wrapped_ipv4(address: IPv6Address) -> IPv4Address | None:
    match [int(group, 16) for group in f"{int(address):039_x}".split("_")]:
        case [0, 0, 0, 0, 0, 0, 0, _]:
            return None
        case [0, 0, 0, 0, 0 | 0xFFFF, 0, _, _] | [0x64, 0xFF9B, 0 | 1, _, 0, 0, _, _]:
            return IPv4Address(address.packed[-4:])
    return address.ipv4_mapped or address.sixtofour or (address.teredo and address.teredo[1])
