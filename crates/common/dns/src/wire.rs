//! Parses a guest's DNS questions, and encodes the answers.

use std::net::Ipv4Addr;

use hickory_proto::op::{Message, MessageType, OpCode};
use hickory_proto::rr::{RData, Record, RecordType};

use super::lookup::Found;

/// Parses a DNS question. What it returns has exactly one query.
pub fn parse(bytes: &[u8]) -> Option<Message> {
    let message = Message::from_vec(bytes).ok()?;
    let plain = message.metadata.message_type == MessageType::Query
        && message.metadata.op_code == OpCode::Query
        && message.queries.len() == 1;
    plain.then_some(message)
}

/// The `A` records that answer `question` with `addresses`. A question of another type gets none.
pub fn records(
    question: &Message,
    ttl: u32,
    addresses: impl IntoIterator<Item = Ipv4Addr>,
) -> Vec<Record> {
    let query = &question.queries[0];
    let record =
        |address: Ipv4Addr| Record::from_rdata(query.name.clone(), ttl, RData::A(address.into()));
    addresses.into_iter().filter(|_| query.query_type == RecordType::A).map(record).collect()
}

/// Encodes the reply to `question`. `is_stream` says that it goes over TCP. A reply that is too large loses its
/// answers, and is marked as truncated.
pub fn response(question: &Message, found: Found<Record>, is_stream: bool) -> Option<Vec<u8>> {
    let mut reply = Message::response(question.metadata.id, OpCode::Query);
    reply.metadata.recursion_desired = question.metadata.recursion_desired;
    reply.metadata.recursion_available = true;
    reply.add_query(question.queries[0].clone());
    match found {
        Ok(records) => reply.answers = records,
        Err(code) => reply.metadata.response_code = code,
    }
    let room = if is_stream { u16::MAX } else { question.max_payload() };
    if reply.to_vec().is_ok_and(|bytes| bytes.len() > room.into()) {
        (reply.answers, reply.metadata.truncation) = (Vec::new(), true);
    }
    reply.to_vec().ok()
}

/// Puts a message's length before it, as DNS over TCP requires.
pub fn framed(message: &[u8]) -> Vec<u8> {
    [&(message.len() as u16).to_be_bytes(), message].concat()
}
