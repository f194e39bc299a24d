// SPDX-License-Identifier: GPL-2.0

//! Plain netlink request and its replies.

use netlink_packet_core::{
    NetlinkDeserializable, NetlinkHeader, NetlinkMessage, NetlinkPayload, NetlinkSerializable,
    NLM_F_ACK, NLM_F_APPEND, NLM_F_CREATE, NLM_F_DUMP, NLM_F_REQUEST,
};
use netlink_sys::Socket;
use std::{convert::Infallible, io};

/// The kernel makes no part of a dump larger than this.
const BATCH_BYTES: usize = 32 * 1024;

/// Whether a request is a plain one, a dump, or one that adds an entry.
#[derive(Clone, Copy)]
pub enum RequestKind {
    Plain,
    Dump,
    Create,
}

struct Message {
    kind: u16,
    body: Vec<u8>,
}

impl NetlinkSerializable for Message {
    fn message_type(&self) -> u16 {
        self.kind
    }

    fn buffer_len(&self) -> usize {
        self.body.len()
    }

    fn serialize(&self, buffer: &mut [u8]) {
        buffer.copy_from_slice(&self.body);
    }
}

impl NetlinkDeserializable for Message {
    type Error = Infallible;

    fn deserialize(header: &NetlinkHeader, body: &[u8]) -> Result<Self, Infallible> {
        let (kind, body) = (header.message_type, body.to_vec());
        Ok(Self { kind, body })
    }
}

/// Sends a request, and returns the body of each reply.
pub fn request(
    protocol: isize,
    kind: u16,
    request_kind: RequestKind,
    body: Vec<u8>,
) -> io::Result<Vec<Vec<u8>>> {
    let mut header = NetlinkHeader::default();
    header.flags = match request_kind {
        RequestKind::Plain => NLM_F_REQUEST | NLM_F_ACK,
        RequestKind::Dump => NLM_F_REQUEST | NLM_F_DUMP,
        RequestKind::Create => NLM_F_REQUEST | NLM_F_ACK | NLM_F_CREATE | NLM_F_APPEND,
    };
    let payload = NetlinkPayload::InnerMessage(Message { kind, body });
    let mut message = NetlinkMessage::new(header, payload);
    message.finalize();
    let mut bytes = vec![0; message.buffer_len()];
    message.serialize(&mut bytes);

    let socket = Socket::new(protocol)?;
    socket.send(&bytes, 0)?;
    receive(&socket)
}

fn receive(socket: &Socket) -> io::Result<Vec<Vec<u8>>> {
    let mut replies = Vec::new();
    loop {
        let mut batch = Vec::with_capacity(BATCH_BYTES);
        socket.recv(&mut batch, 0)?;
        let mut rest = batch.as_slice();
        while !rest.is_empty() {
            let reply = NetlinkMessage::<Message>::deserialize(rest).map_err(io::Error::other)?;
            let length = (reply.header.length as usize).next_multiple_of(4);
            rest = rest.get(length..).unwrap_or_default();
            let status = match reply.payload {
                NetlinkPayload::InnerMessage(message) => {
                    replies.push(message.body);
                    continue;
                }
                NetlinkPayload::Done(done) => done.code,
                NetlinkPayload::Error(error) => error.raw_code(),
                _ => continue,
            };
            return match status {
                0.. => Ok(replies),
                _ => Err(io::Error::from_raw_os_error(status.saturating_neg())),
            };
        }
    }
}
