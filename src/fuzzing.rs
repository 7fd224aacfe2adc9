//! What the fuzz target `run_line` checks.

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;

use brig_config::reference::Ref;

use crate::grammar::{Line, help};
use crate::request;

/// Parses `bytes` as a command line, with one word on each line.
pub fn run_line(bytes: &[u8]) {
    let words: Vec<_> =
        bytes.split(|byte| *byte == b'\n').map(|word| OsString::from_vec(word.into())).collect();
    let mut line = Line::default();
    if line.read(&words).is_err() {
        return;
    }
    assert!(words.ends_with(&line.tail), "the guest's words were changed");
    assert!(line.operands.iter().all(|operand| words.contains(&operand.into())));
    assert!(help::text(&line.topic).is_ok());
    if let Ok(reference) = Ref::parse(line.operand(0)) {
        assert_eq!(reference.to_string(), line.operand(0));
    }
    for port in request::parse(&line)
        .map(|request| request.settings.publish.unwrap_or_default())
        .unwrap_or_default()
    {
        assert_eq!(port.to_string().parse(), Ok(port));
    }
}

#[cfg(test)]
proptest::proptest! {
    #![proptest_config(proptest::test_runner::Config { rng_seed: proptest::test_runner::RngSeed::Fixed(1), cases: 64, ..Default::default() })]

    #[test]
    fn any_run_line_is_read_or_refused(line in "run(\n(--|--publish|--mem=|a@b|[0-9:/]{0,5}|\\PC{0,4})){0,6}") {
        run_line(line.as_bytes());
    }
}
