#![no_main]

use brig_requests::{Commit, Link};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    if let Ok(link) = Link::parse(bytes) {
        let shown = link.to_string();
        assert!(shown.starts_with("http") && shown.bytes().all(|byte| byte.is_ascii_graphic()));
        assert_eq!(Link::parse(shown.as_bytes()), Ok(link));
    }
    if let Ok(commit) = Commit::parse(bytes) {
        assert!(bytes.starts_with(b"tree ") && !commit.subject.contains(char::is_control));
    }
});
