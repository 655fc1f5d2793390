//! Brokers that register no IP address of their own.
//!
//! A broker on the name server's machine may register as `0.0.0.0:PORT` or `[::]:PORT`. Each client is then given the
//! address on which it reached the name server, which is one that works for it, on a machine that has several.

use std::net::{IpAddr, SocketAddr};

use sprocket_protocol::{Refusal, Status};

/// Refuses an unspecified address from another machine, as the name server's own would not lead there.
pub(crate) fn check_origin(address: &str, sender: IpAddr, reached_on: IpAddr) -> Result<(), Refusal> {
    if port_if_unspecified(address).is_none() || sender.is_loopback() || sender == reached_on {
        return Ok(());
    }
    Err(Status::INVALID_PARAMETER.because(format_args!(
        "only a broker on the name server's machine may register as {address}; set brokerIP1 and brokerIP2"
    )))
}

/// Makes a registered address one that a client which came in on `reached_on` can use.
pub(crate) fn complete(address: &mut String, reached_on: IpAddr) {
    if let Some(port) = port_if_unspecified(address) {
        // IPv6 gets brackets: Go needs them, and Java, which splits at the last colon, takes them.
        *address = SocketAddr::new(reached_on, port).to_string();
    }
}

fn port_if_unspecified(address: &str) -> Option<u16> {
    let (host, port) = address.rsplit_once(':')?;
    let ip: IpAddr = host.trim_matches(['[', ']']).parse().ok()?;
    port.parse().ok().filter(|_| ip.is_unspecified())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn ip(text: &str) -> IpAddr {
        text.parse().unwrap()
    }

    #[test]
    fn only_an_unspecified_address_is_completed() {
        for (registered, reached_on, shown) in [
            ("0.0.0.0:10911", "192.0.2.7", "192.0.2.7:10911"),
            ("[::]:10911", "192.0.2.7", "192.0.2.7:10911"),
            ("0.0.0.0:10911", "2001:db8::1", "[2001:db8::1]:10911"),
            ("192.0.2.1:10911", "192.0.2.7", "192.0.2.1:10911"),
            ("broker.example:10911", "192.0.2.7", "broker.example:10911"),
        ] {
            let mut address = registered.to_owned();
            complete(&mut address, ip(reached_on));
            assert_eq!(address, shown);
        }
    }

    #[test]
    fn an_unspecified_address_is_accepted_only_from_this_machine() {
        let (here, elsewhere) = (ip("192.0.2.7"), ip("192.0.2.8"));
        assert_eq!(check_origin("0.0.0.0:1", here, here), Ok(()));
        assert_eq!(check_origin("[::]:1", ip("127.0.0.1"), ip("127.0.0.2")), Ok(()));
        assert_eq!(check_origin("192.0.2.8:1", elsewhere, here), Ok(()));
        for address in ["0.0.0.0:1", "[::]:1"] {
            assert!(check_origin(address, elsewhere, here).unwrap_err().remark.contains("brokerIP1"));
        }
    }
}
