use std::io;

/// Splits an address. RocketMQ writes IPv6 ones with or without brackets; either way the port follows the last colon.
pub fn host_and_port(address: &str) -> io::Result<(&str, u16)> {
    let parts =
        address.rsplit_once(':').and_then(|(host, port)| Some((host.trim_matches(['[', ']']), port.parse().ok()?)));
    parts.ok_or_else(|| io::Error::other("an address has the form host:port"))
}
