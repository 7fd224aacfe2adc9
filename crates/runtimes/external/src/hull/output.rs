//! Reading what hull prints.

use std::path::Path;

use brig_config::posture::Posture;
use serde_json::Value;

const STATES: [&str; 4] = ["running", "stopped", "starting", "stopping"];
/// The first release candidate of hull 0.1.0 that boots an image by its digest.
const FIRST_BY_DIGEST: u32 = 23;

/// Parses each instance's name and state from the output of `ps`. Returns `None` for text that is not a
/// listing, which must not be taken for an empty one.
pub fn instances(output: &str) -> Option<Vec<(String, String)>> {
    let mut rows: Vec<Vec<_>> = output
        .lines()
        .map(|line| line.split_whitespace().collect())
        .filter(|row: &Vec<_>| !row.is_empty())
        .collect();
    if output.trim().eq_ignore_ascii_case("no instances found") {
        return Some(Vec::new());
    }
    let has_header =
        rows.first().is_some_and(|row| ["name", "id"].contains(&&*row[0].to_lowercase()));
    rows.drain(..usize::from(has_header));
    let read = |row: Vec<&str>| {
        Some((
            row[0].into(),
            row.get(1).filter(|state| has_header || STATES.contains(state))?.to_string(),
        ))
    };
    rows.into_iter().map(read).collect()
}

/// An instance's posture, from the flags of its VMM.
pub fn posture(output: &str) -> Option<Posture> {
    let instance: Value = serde_json::from_str(output).ok()?;
    let words: Vec<_> = match &instance["cmdLine"] {
        Value::String(line) => line.split_whitespace().collect(),
        line => line.as_array()?.iter().filter_map(Value::as_str).collect(),
    };
    let after = |flag: &str| words.iter().skip_while(|word| **word != flag).nth(1).copied();
    let is_own = |socket: &str| {
        Path::new(socket)
            .file_name()
            .is_some_and(|name| name.to_string_lossy().starts_with("sandbox-"))
    };
    Some(
        match (instance["backend"].as_str().filter(|_| !words.is_empty())?, after("--net-gateway"))
        {
            ("hvi", Some(socket)) if is_own(socket) => Posture::Isolated,
            ("hvi", None) => Posture::Offline,
            ("vz", _) if words.contains(&"--no-net") => Posture::Offline,
            ("qemu", _) if after("-nic") == Some("none") => Posture::Offline,
            ("hvi" | "vz" | "qemu", _) => Posture::Shared,
            _ => return None,
        },
    )
}

/// Whether the output of `images --json` lists `image`. Returns `None` for text that is not such a list.
pub fn has_image(output: &str, image: &str) -> Option<bool> {
    let stored: Vec<Value> = serde_json::from_str(output).ok()?;
    let digest = image.split_once('@').map(|(_, digest)| digest);
    let has_digest = |one: &Value| {
        digest.is_some_and(|digest| one["digest"] == digest || one["indexDigest"] == digest)
    };
    Some(stored.iter().any(|one| one["ref"] == image || has_digest(one)))
}

/// Whether this hull boots an image by its digest, as it does from 0.1.0-rc23. A version that does
/// not parse is taken to be new.
pub fn boots_by_digest(version: &str) -> bool {
    let Ok(version) = semver::Version::parse(version) else { return true };
    let candidate = version
        .pre
        .strip_prefix("rc")
        .and_then(|rest| rest.trim_start_matches('.').split(['-', '.']).next()?.parse().ok());
    (version.major, version.minor, version.patch, candidate.unwrap_or(u32::MAX))
        >= (0, 1, 0, FIRST_BY_DIGEST)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn release_candidates_are_compared_as_numbers() {
        let versions =
            ["0.0.9", "0.1.0-rc9", "0.1.0-rc23", "0.1.0-rc100", "0.1.0", "0.2.0-rc1", "dev"];
        assert_eq!(versions.map(boots_by_digest), [false, false, true, true, true, true, true]);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn a_listing_is_read_whole_and_other_text_is_not_one(
            rows in prop::collection::vec(("brig-[a-z.]{1,9}", "running|stopped"), 0..4),
            header in "|ID  STATUS  EXIT\n|name state\r\n",
            noise in "[A-Z:]{3,9}( [a-f]{1,9}){0,3}",
        ) {
            let body: String = rows.iter().map(|(name, state)| format!("{name} \t{state}  -\r\n\n")).collect();
            prop_assert_eq!(instances(&(header + &body)), Some(rows));
            prop_assert_eq!(instances(&(body + &noise)), None);
        }
    }
}
