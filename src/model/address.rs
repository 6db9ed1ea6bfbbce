//! One key for one client, however its address is written.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddrV4};

/// Returns `None` if `address` is not an IP address. `subnet` is a prefix length for IPv6.
pub fn ip_key(address: &str, subnet: Option<u8>) -> Option<String> {
    let ipv6 = match parse(address.trim())? {
        IpAddr::V4(ipv4) => return Some(ipv4.to_string()),
        IpAddr::V6(ipv6) => ipv6,
    };
    Some(match (wrapped_ipv4(ipv6), subnet) {
        (Some(ipv4), _) => ipv4.to_string(),
        (None, Some(length @ 1..128)) => {
            let network = Ipv6Addr::from_bits(ipv6.to_bits() & u128::MAX << (128 - length));
            format!("{network}/{length}")
        }
        (None, _) => ipv6.to_string(),
    })
}

/// Drops brackets, port and zone. The standard parser takes numeric zones only.
fn parse(address: &str) -> Option<IpAddr> {
    let host = match address.strip_prefix('[') {
        Some(bracketed) => bracketed.split_once(']')?.0,
        None => address,
    };
    let host = host.split('%').next()?;
    host.parse().ok().or_else(|| Some((*host.parse::<SocketAddrV4>().ok()?.ip()).into()))
}

/// Without this, all IPv4 clients behind a translator would share one IPv6 subnet's quota.
fn wrapped_ipv4(address: Ipv6Addr) -> Option<Ipv4Addr> {
    let (high, low) = match address.segments() {
        [0, 0, 0, 0, 0, 0xffff, high, low] // mapped
        | [0, 0, 0, 0, 0xffff, 0, high, low] // translated
        | [0, 0, 0, 0, 0, 0, high @ 1..=0xffff, low] // compatible
        | [0x64, 0xff9b, 0 | 1, _, 0, 0, high, low] // NAT64
        | [0x2002, high, low, ..] => (high, low), // 6to4
        [0x2001, 0, .., high, low] => (!high, !low), // Teredo
        _ => return None,
    };
    Some(Ipv4Addr::from_bits(u32::from(high) << 16 | u32::from(low)))
}
