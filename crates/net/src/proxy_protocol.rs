//! HAProxy's PROXY protocol, versions 1 and 2: a header in which a proxy says whose connection it carries.

use std::io::{self, ErrorKind};
use std::net::{IpAddr, SocketAddr};

use ppp::{v1, v2};

use crate::stream::{Stream, canonical};

/// This many bytes tell a header from all else that a port takes. A proxy must send its header in one piece.
pub(crate) const PREFIX_LENGTH: usize = 5;
const MAX_V1_LENGTH: usize = 107;
/// It ends in the length of the rest.
const V2_FIXED_LENGTH: usize = 16;
/// Load balancers add a few hundred bytes of their own fields.
const MAX_V2_LENGTH: usize = 8192;

#[derive(Clone, Copy)]
pub(crate) enum Version {
    Text,
    Binary,
}

/// The two ends of the client's connection to the proxy.
#[derive(Debug, PartialEq)]
pub(crate) struct Ends {
    pub(crate) client: SocketAddr,
    pub(crate) dialled: SocketAddr,
}

impl Version {
    /// `None` unless a connection that starts with these bytes starts with a header.
    pub(crate) fn of(start: &[u8]) -> Option<Self> {
        match start {
            _ if start.starts_with(v1::PROTOCOL_PREFIX.as_bytes()) => Some(Self::Text),
            _ if start.starts_with(&v2::PROTOCOL_PREFIX[..PREFIX_LENGTH]) => Some(Self::Binary),
            _ => None,
        }
    }

    /// Reads the header and nothing beyond it. `None` if the proxy speaks for itself, as in a health check.
    pub(crate) async fn read(self, stream: &Stream) -> io::Result<Option<Ends>> {
        let ends = match self {
            Self::Text => parse_text(&read_line(stream).await?)?,
            Self::Binary => parse_binary(&read_block(stream).await?)?,
        };
        Ok(ends.map(|ends| ends.seen_from_here(stream.address().ip())))
    }
}

impl Ends {
    fn new<Ip: Into<IpAddr>>(client: (Ip, u16), dialled: (Ip, u16)) -> Self {
        Self { client: canonical(client.into()), dialled: canonical(dialled.into()) }
    }

    /// A client on the proxy's loopback is on the proxy's machine, and must not get the rights of one on ours.
    fn seen_from_here(mut self, proxy: IpAddr) -> Self {
        if self.client.ip().is_loopback() && !proxy.is_loopback() {
            self.client.set_ip(proxy);
        }
        self
    }
}

async fn read_line(stream: &Stream) -> io::Result<Vec<u8>> {
    let (mut line, mut ahead) = (Vec::new(), [0; MAX_V1_LENGTH]);
    while !line.ends_with(b"\n") && line.len() < MAX_V1_LENGTH {
        let count = stream.socket.peek(&mut ahead[line.len()..]).await?;
        let arrived = &ahead[line.len()..][..count];
        let wanted = arrived.iter().position(|byte| *byte == b'\n').map_or(count, |end| end + 1);
        // Asking for a byte that will never come reports the end of the connection.
        line.extend(stream.read_exactly(wanted.max(1)).await?);
    }
    Ok(line)
}

async fn read_block(stream: &Stream) -> io::Result<Vec<u8>> {
    let fixed @ [.., high, low] = stream.read_array::<V2_FIXED_LENGTH>().await?;
    let rest = usize::from(u16::from_be_bytes([high, low]));
    if V2_FIXED_LENGTH + rest > MAX_V2_LENGTH {
        return Err(invalid(format_args!("It has more than {MAX_V2_LENGTH} bytes.")));
    }
    Ok([&fixed[..], &stream.read_exactly(rest).await?].concat())
}

fn parse_text(line: &[u8]) -> io::Result<Option<Ends>> {
    Ok(match v1::Header::try_from(line).map_err(invalid)?.addresses {
        v1::Addresses::Tcp4(ends) => Some(ends.into()),
        v1::Addresses::Tcp6(ends) => Some(ends.into()),
        v1::Addresses::Unknown => None,
    })
}

fn parse_binary(block: &[u8]) -> io::Result<Option<Ends>> {
    let header = v2::Header::try_from(block).map_err(invalid)?;
    Ok(match header.addresses {
        _ if header.command == v2::Command::Local => None,
        v2::Addresses::IPv4(ends) => Some(ends.into()),
        v2::Addresses::IPv6(ends) => Some(ends.into()),
        v2::Addresses::Unspecified | v2::Addresses::Unix(_) => None,
    })
}

impl From<v1::IPv4> for Ends {
    fn from(ends: v1::IPv4) -> Self {
        Self::new((ends.source_address, ends.source_port), (ends.destination_address, ends.destination_port))
    }
}

impl From<v1::IPv6> for Ends {
    fn from(ends: v1::IPv6) -> Self {
        Self::new((ends.source_address, ends.source_port), (ends.destination_address, ends.destination_port))
    }
}

fn invalid(cause: impl ToString) -> io::Error {
    io::Error::new(ErrorKind::InvalidData, cause.to_string())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_loopback_of_another_machine_is_not_ours() {
        let client = |named: [u8; 4], proxy: [u8; 4]| {
            Ends::new((named, 5), ([192, 0, 2, 1], 6)).seen_from_here(proxy.into()).client.to_string()
        };
        assert_eq!(client([127, 0, 0, 1], [10, 0, 0, 9]), "10.0.0.9:5");
        assert_eq!(client([127, 0, 0, 2], [127, 0, 0, 1]), "127.0.0.2:5");
        assert_eq!(client([198, 51, 100, 7], [10, 0, 0, 9]), "198.51.100.7:5");
    }
}
