//! A WebSocket. The guest's frames go on as they are; each of the server's messages is masked whole.

use std::io;

use brig_base::mask::Patterns;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader};

use crate::stream::{Outcome, Stream};

const MAX_MESSAGE: u64 = 64 << 20;
const FINAL: u8 = 0x80;
const EXTENSIONS: u8 = 0x70;
const CONTROL: u8 = 0x08;

pub async fn relay(guest: impl Stream, server: impl Stream, patterns: &Patterns) -> Outcome<()> {
    let (mut from_guest, to_guest) = tokio::io::split(guest);
    let (from_server, mut to_server) = tokio::io::split(server);
    tokio::select! {
        sent = tokio::io::copy(&mut from_guest, &mut to_server) => Ok(sent.map(drop)?),
        received = messages(BufReader::new(from_server), to_guest, patterns) => Ok(received?),
    }
}

async fn messages(
    mut from: impl AsyncRead + Unpin,
    mut to: impl AsyncWrite + Unpin,
    patterns: &Patterns,
) -> io::Result<()> {
    let mut kind = None;
    let mut message = Vec::new();
    loop {
        let first = from.read_u8().await?;
        let size = match from.read_u8().await? {
            126 => from.read_u16().await?.into(),
            127 => from.read_u64().await?,
            // A server never sets the frame's mask bit. If it is set, the size is made too large, so the frame is
            // refused.
            short => Some(short).filter(|short| *short < 126).map_or(u64::MAX, u64::from),
        };
        if first & EXTENSIONS != 0 || size > MAX_MESSAGE - message.len() as u64 {
            return Err(io::ErrorKind::InvalidData.into());
        }
        let mut payload = vec![0; size as usize];
        from.read_exact(&mut payload).await?;
        let mut head = vec![first];
        if first & CONTROL == 0 {
            head[0] = *kind.get_or_insert(first | FINAL);
            message.append(&mut payload);
            if first & FINAL == 0 {
                continue;
            }
            (kind, payload) = (None, std::mem::take(&mut message));
        }
        patterns.mask(&mut payload);
        match payload.len() {
            short @ ..126 => head.push(short as u8),
            medium @ ..65536 => head.extend([126].iter().chain(&(medium as u16).to_be_bytes())),
            long => head.extend([127].iter().chain(&(long as u64).to_be_bytes())),
        }
        to.write_all(&[head, payload].concat()).await?;
        to.flush().await?;
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn a_value_across_two_frames_is_masked_and_noise_does_no_harm(cut in 0..8usize, noise: Vec<u8>) {
            let (start, end) = b"a secret".split_at(cut);
            let wire = [&[0x01, cut as u8], start, &[0x89, 0, 0x80, end.len() as u8], end, &noise].concat();
            let mut passed = Vec::new();
            let patterns = Patterns::of([&b"secret"[..]].into_iter());
            let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
            prop_assert!(runtime.block_on(messages(&wire[..], &mut passed, &patterns)).is_err());
            prop_assert!(passed.starts_with(b"\x89\0\x81\x08a ******"));
        }
    }
}
