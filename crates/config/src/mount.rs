//! The syntax of `--mount`.

use brig_base::words;

words!(MountMode { ReadWrite = "read-write", ReadOnly = "read-only", Copy = "copy" });

/// Splits `HOST[:GUEST][:ro]` into its three parts. The host's path may hold colons.
pub fn split(text: &str) -> (&str, Option<&str>, MountMode) {
    let (places, mode) = match text.rsplit_once(':') {
        Some((places, word)) if word.eq_ignore_ascii_case("ro") => (places, MountMode::ReadOnly),
        Some((places, word)) if word.eq_ignore_ascii_case("rw") => (places, MountMode::ReadWrite),
        _ => (text, MountMode::ReadWrite),
    };
    places
        .rfind(":/")
        .map_or((places, None, mode), |at| (&places[..at], Some(&places[at + 1..]), mode))
}
