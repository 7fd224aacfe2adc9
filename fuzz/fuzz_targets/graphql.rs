#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| brig_proxy::fuzzing::graphql(bytes));
