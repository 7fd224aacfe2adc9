#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| brig::fuzzing::run_line(bytes));
