//! A frame is a little-endian `u32` length, then that many bytes of postcard.

use std::io::{self, Read, Write};

use serde::Serialize;
use serde::de::DeserializeOwned;
use zeroize::Zeroizing;

/// The largest frame from the host: room for a command line at the kernel's limit, or for the
/// generated part of a root.
pub const MAX_HOST_FRAME: usize = 16 << 20;
/// The largest frame from the guest, which is hostile and never has more than a chunk to say at
/// once.
pub const MAX_GUEST_FRAME: usize = crate::CHUNK + 1024;

const HEADER: usize = size_of::<u32>();

pub fn write_frame<T: Serialize>(mut to: impl Write, message: &T) -> io::Result<()> {
    // The size is computed first, since a buffer that grew would leave copies of a secret behind.
    let size = postcard::serialize_with_flavor(message, postcard::ser_flavors::Size::default())
        .map_err(io::Error::other)?;
    let header = u32::try_from(size).map_err(io::Error::other)?.to_le_bytes();
    let mut frame = Zeroizing::new(vec![0; HEADER + size]);
    frame[..HEADER].copy_from_slice(&header);
    postcard::to_slice(message, &mut frame[HEADER..]).map_err(io::Error::other)?;
    to.write_all(&frame)
}

/// Reads one frame and decodes it. A frame of more than `limit` bytes is refused before its body is read.
pub fn read_frame<T: DeserializeOwned>(mut from: impl Read, limit: usize) -> io::Result<T> {
    let invalid = |cause: String| io::Error::new(io::ErrorKind::InvalidData, cause);
    let mut header = [0; HEADER];
    from.read_exact(&mut header)?;
    let size = u32::from_le_bytes(header) as usize;
    if size > limit {
        return Err(invalid(format!("a frame of {size} bytes is over the limit of {limit}")));
    }
    let mut body = Zeroizing::new(vec![0; size]);
    from.read_exact(&mut body)?;
    postcard::from_bytes(&body).map_err(|error| invalid(format!("malformed frame: {error}")))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;
    use crate::{FromGuest, Output, Stream};

    #[test]
    fn an_oversized_frame_is_refused_before_it_is_read() {
        let error = read_frame::<FromGuest>(&[0xff; 4][..], MAX_GUEST_FRAME).unwrap_err();
        assert!(error.to_string().contains("over the limit"));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn output_survives_a_round_trip(id: u64, bytes: Vec<u8>) {
            let sent = FromGuest::Channel(id, Output::Data(Stream::Stdout, bytes.into()));
            let mut wire = Vec::new();
            write_frame(&mut wire, &sent).unwrap();
            prop_assert_eq!(read_frame::<FromGuest>(&wire[..], MAX_GUEST_FRAME).unwrap(), sent);
        }

        #[test]
        fn any_body_is_a_message_or_invalid_data(tag in 0..6u8, body: Vec<u8>) {
            let wire = [&(body.len() as u32 + 1).to_le_bytes()[..], &[tag], &body].concat();
            if let Err(error) = read_frame::<FromGuest>(&wire[..], MAX_GUEST_FRAME) {
                prop_assert_eq!(error.kind(), io::ErrorKind::InvalidData);
            }
        }
    }
}
