//! A port for a server that must be told its number beforehand.

use std::net::{TcpListener, TcpStream};

/// It is left in TIME_WAIT, so that for a minute only a listener that names it can have it.
pub(crate) fn reserved_port() -> u16 {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    let _client = TcpStream::connect(address).unwrap();
    drop(listener.accept().unwrap());
    address.port()
}
