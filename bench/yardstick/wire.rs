//! Frames with JSON headers, over blocking sockets.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::time::Duration;

/// How every header ends.
pub const TAIL: &str = r#""language":"JAVA","serializeTypeCurrentRPC":"JSON","version":409}"#;

/// How long a server may keep the load waiting before the run is given up.
pub const PATIENCE: Duration = Duration::from_secs(30);

pub struct Conn {
    pub socket: TcpStream,
    inbox: Vec<u8>,
    filled: usize,
}

impl Conn {
    pub fn new(socket: TcpStream, inbox_bytes: usize) -> Self {
        socket.set_nodelay(true).unwrap();
        Conn { socket, inbox: vec![0; inbox_bytes], filled: 0 }
    }

    pub fn open(port: u16, inbox_bytes: usize) -> Self {
        let socket = TcpStream::connect(("127.0.0.1", port)).expect("cannot connect");
        socket.set_write_timeout(Some(PATIENCE)).unwrap();
        socket.set_read_timeout(Some(PATIENCE)).unwrap();
        Conn::new(socket, inbox_bytes)
    }

    /// Writes `out` and empties it.
    pub fn send(&mut self, out: &mut Vec<u8>) {
        self.socket.write_all(out).expect("the server takes no more requests");
        out.clear();
    }

    /// Sends one request that has to succeed, and returns the header of its reply.
    pub fn call(&mut self, request: &mut Vec<u8>) -> Vec<u8> {
        self.send(request);
        let mut reply = Vec::new();
        while reply.is_empty() {
            assert!(self.frames(|header, _| reply = header.to_vec()), "the server did not answer");
        }
        assert!(code(&reply) == 0, "the server refused: {}", String::from_utf8_lossy(&reply));
        reply
    }

    /// As [`Conn::call`], for a request without a body.
    pub fn ask(&mut self, header: std::fmt::Arguments) -> Vec<u8> {
        let mut request = Vec::new();
        put_frame(&mut request, header, &[]);
        self.call(&mut request)
    }

    /// Reads once and hands over (header, body) of each whole frame. False at end of stream.
    pub fn frames(&mut self, mut each: impl FnMut(&[u8], &[u8])) -> bool {
        if self.filled == self.inbox.len() {
            self.inbox.resize(self.filled * 2, 0);
        }
        match self.socket.read(&mut self.inbox[self.filled..]) {
            Ok(n) if n > 0 => self.filled += n,
            _ => return false,
        }
        let mut at = 0;
        while self.filled - at >= 8 && self.filled - at >= 4 + be32(&self.inbox[at..]) {
            let frame = &self.inbox[at + 4..at + 4 + be32(&self.inbox[at..])];
            let (header, body) = frame[4..].split_at(be32(frame) & 0xff_ffff);
            each(header, body);
            at += 4 + frame.len();
        }
        self.inbox.copy_within(at..self.filled, 0);
        self.filled -= at;
        true
    }
}

pub fn be32(bytes: &[u8]) -> usize {
    u32::from_be_bytes(bytes[..4].try_into().unwrap()) as usize
}

fn after<'a>(header: &'a [u8], key: &[u8]) -> &'a [u8] {
    let at = header.windows(key.len()).position(|w| w == key).expect("field missing from header");
    &header[at + key.len()..]
}

/// The first string after `key` in a JSON header.
pub fn text<'a>(header: &'a [u8], key: &[u8]) -> &'a str {
    str::from_utf8(after(header, key).split(|&b| b == b'"').nth(1).expect("a field is not a string")).unwrap()
}

/// The first number after `key` in a JSON header.
pub fn number(header: &[u8], key: &[u8]) -> u64 {
    let digits = after(header, key).iter().skip_while(|b| !b.is_ascii_digit());
    digits.take_while(|b| b.is_ascii_digit()).fold(0, |n, b| n * 10 + u64::from(b - b'0'))
}

pub fn put_frame(out: &mut Vec<u8>, header: std::fmt::Arguments, body: &[u8]) {
    let start = out.len();
    out.extend([0; 8]);
    out.write_fmt(header).unwrap();
    let header_len = out.len() - start - 8;
    out.extend(body);
    out[start..start + 4].copy_from_slice(&((4 + header_len + body.len()) as u32).to_be_bytes());
    out[start + 4..start + 8].copy_from_slice(&(header_len as u32).to_be_bytes());
}

pub fn code(header: &[u8]) -> u64 {
    number(header, b"\"code\"")
}

/// Every server writes it near the end.
pub fn opaque(header: &[u8]) -> u64 {
    const KEY: &[u8; 8] = b"\"opaque\"";
    let at = header.array_windows().rposition(|window| window == KEY).expect("field missing from header");
    number(&header[at..], KEY)
}
