//! What the dialling side sends before any frame.

use bytes::{Buf, BufMut, BytesMut};
use tokio_util::codec::Decoder;

use super::Error;
use crate::protocol::NodeId;

const VERSION_1: i64 = -65536;
const VERSION_2: i64 = -65535;
const MAX_ADDRESS: i32 = 2048;

/// Who dialled.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Handshake {
    /// The dialler's id.
    pub id: NodeId,
    /// Its election addresses as `host:port`, joined by `|`. The bare form has none.
    pub address: Option<String>,
}

impl Handshake {
    /// Appends the oldest form that can say this much.
    pub fn encode(&self, buffer: &mut BytesMut) {
        let Some(address) = &self.address else { return buffer.put_i64(self.id) };
        buffer.put_i64(if address.contains('|') { VERSION_2 } else { VERSION_1 });
        buffer.put_i64(self.id);
        buffer.put_i32(address.len() as i32);
        buffer.put_slice(address.as_bytes());
    }
}

fn is_host_and_port(address: &str) -> bool {
    address.rsplit_once(':').is_some_and(|(host, port)| {
        let bracketed = host.starts_with('[') && host.ends_with(']');
        port.parse::<u16>().is_ok() && !host.is_empty() && (bracketed || !host.contains(':'))
    })
}

/// Reads a handshake of any form, and leaves what follows it.
#[derive(Clone, Copy, Debug, Default)]
pub struct HandshakeDecoder;

impl Decoder for HandshakeDecoder {
    type Item = Handshake;
    type Error = Error;

    fn decode(&mut self, buffer: &mut BytesMut) -> Result<Option<Handshake>, Error> {
        let mut rest = &buffer[..];
        let handshake = match rest.try_get_i64() {
            Err(_) => return Ok(None),
            Ok(_) if super::is_tls(buffer) => return Err(Error::Tls),
            Ok(id @ 0..) => Handshake { id, address: None },
            Ok(VERSION_1 | VERSION_2) => {
                let (Ok(id), Ok(length)) = (rest.try_get_i64(), rest.try_get_i32()) else {
                    return Ok(None);
                };
                if id < 0 {
                    return Err(Error::Handshake("the id is negative"));
                }
                if !(1..=MAX_ADDRESS).contains(&length) {
                    return Err(Error::Handshake("the address is not 1 to 2048 bytes long"));
                }
                let Some(text) = rest.split_off(..length as usize) else { return Ok(None) };
                let address =
                    str::from_utf8(text).ok().filter(|t| t.split('|').all(is_host_and_port));
                let address = address.ok_or(Error::Handshake("the address is not host:port"))?;
                Handshake { id, address: Some(address.to_owned()) }
            }
            Ok(_) => return Err(Error::Handshake("unknown protocol version")),
        };
        buffer.advance(buffer.len() - rest.len());
        Ok(Some(handshake))
    }
}
