//! A frame that is read is one that the supervisor can pass on, and its text is safe to print.
#![no_main]

use brig_protocol::{FromGuest, MAX_GUEST_FRAME, Output, read_frame, write_frame};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let mut port = bytes;
    while let Ok(message) = read_frame::<FromGuest>(&mut port, MAX_GUEST_FRAME) {
        let mut again = Vec::new();
        write_frame(&mut again, &message).unwrap();
        assert_eq!(read_frame::<FromGuest>(&again[..], MAX_GUEST_FRAME).unwrap(), message);
        if let FromGuest::BootFailed(cause) | FromGuest::Channel(_, Output::Failed { cause, .. }) =
            message
        {
            let shown = brig_base::text::printable(&cause);
            assert!(shown.chars().all(|c| !c.is_control() || "\n\t".contains(c)));
        }
    }
});
