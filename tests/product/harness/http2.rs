//! HTTP/2 by hand, for clients that no library would be.

use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
};

use super::soon;

pub const DATA: u8 = 0;
pub const HEADERS: u8 = 1;
pub const RESET: u8 = 3;
const SETTINGS: u8 = 4;
pub const GOAWAY: u8 = 7;

pub fn frame(kind: u8, flags: u8, id: u32, payload: &[u8]) -> Vec<u8> {
    [&(payload.len() as u32).to_be_bytes()[1..], &[kind, flags], &id.to_be_bytes(), payload]
        .concat()
}

/// `window` is how much of each answer the node may send.
pub async fn connect(address: &str, window: u32) -> TcpStream {
    let mut stream = soon(TcpStream::connect(address)).await.unwrap();
    let settings = frame(SETTINGS, 0, 0, &[&[0, 4][..], &window.to_be_bytes()].concat());
    stream.write_all(&[&b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"[..], &settings].concat()).await.ok();
    stream
}

/// POST, http, and the path.
pub fn headers(id: u32, path: &str) -> Vec<u8> {
    frame(HEADERS, 4, id, &[&[0x83, 0x86, 4, path.len() as u8], path.as_bytes()].concat())
}

/// With an empty request.
pub fn call(id: u32, path: &str) -> Vec<u8> {
    [headers(id, path), frame(DATA, 1, id, &[0; 5])].concat()
}

/// The kind and stream of the next frame, or `None` once the connection has ended.
pub async fn next(stream: &mut TcpStream) -> Option<(u8, u32)> {
    let mut head = [0; 9];
    soon(stream.read_exact(&mut head)).await.ok()?;
    let length = u32::from_be_bytes([0, head[0], head[1], head[2]]);
    soon(stream.read_exact(&mut vec![0; length as usize])).await.ok()?;
    Some((head[3], u32::from_be_bytes(head[5..].try_into().unwrap())))
}
