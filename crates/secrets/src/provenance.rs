//! Where an imported secret came from, and when it expires.

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use brig_base::json::{self, is_default};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

const PREFIX: &str = "brig1:";
const MAX_LOCATOR: usize = 256;

/// A secret's origin and expiry. It is empty for a secret that was made by hand.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Provenance {
    pub from: Option<String>,
    pub expires: Option<Timestamp>,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct Encoded {
    v: u32,
    #[serde(skip_serializing_if = "is_default")]
    from: String,
    #[serde(skip_serializing_if = "is_default")]
    expires_at: i64,
}

impl Provenance {
    /// A provenance for the source `locator`, which is cut to length and has unusual characters replaced.
    pub fn new(locator: &str, expires: Option<Timestamp>) -> Provenance {
        let cleaned = locator
            .bytes()
            .take(MAX_LOCATOR)
            .map(|byte| if is_allowed(byte) { char::from(byte) } else { '_' });
        Provenance {
            from: Some(cleaned.collect()).filter(|from: &String| !from.is_empty()),
            expires,
        }
    }

    pub fn has_expired(&self) -> bool {
        self.expires.is_some_and(|expires| expires <= Timestamp::now())
    }

    /// The text to store in the secret's attribute, or `None` if the provenance is empty.
    pub fn encode(&self) -> Option<String> {
        let expires_at = self.expires.map_or(0, Timestamp::as_millisecond);
        let encoded = Encoded { v: 1, from: self.from.clone().unwrap_or_default(), expires_at };
        (!is_default(self))
            .then(|| format!("{PREFIX}{}", URL_SAFE_NO_PAD.encode(json::compact(&encoded))))
    }

    /// Decodes the attribute. Any program can write it, so what does not decode is no provenance.
    pub fn decode(text: Option<&str>) -> Provenance {
        let decode = || {
            serde_json::from_slice(&URL_SAFE_NO_PAD.decode(text?.strip_prefix(PREFIX)?).ok()?).ok()
        };
        let Encoded { from, expires_at, .. } =
            decode().filter(|encoded: &Encoded| encoded.v == 1).unwrap_or_default();
        Provenance {
            from: Some(from).filter(|from| {
                (1..=MAX_LOCATOR).contains(&from.len()) && from.bytes().all(is_allowed)
            }),
            expires: Timestamp::from_millisecond(expires_at).ok().filter(|_| expires_at != 0),
        }
    }
}

fn is_allowed(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || b" -_.:/~".contains(&byte)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn the_encoding_is_the_originals() {
        let provenance = Provenance::new("file:~/é", Timestamp::from_millisecond(1500).ok());
        let json = r#"{"v":1,"from":"file:~/__","expiresAt":1500}"#;
        assert_eq!(provenance.encode(), Some(format!("brig1:{}", URL_SAFE_NO_PAD.encode(json))));
        assert_eq!(Provenance::default().encode(), None);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn any_locator_survives_in_its_cleaned_form(locator in ".{0,300}", expires in 1..1i64 << 44) {
            let provenance = Provenance::new(&locator, Timestamp::from_millisecond(expires).ok());
            prop_assert_eq!(Provenance::decode(provenance.encode().as_deref()), provenance);
        }

        #[test]
        fn a_planted_locator_carries_no_control_character(from in "[a\\x00-\\x20]{0,3}", expires: i64) {
            let json = serde_json::json!({"v": 1, "from": from, "expiresAt": expires}).to_string();
            let decoded = Provenance::decode(Some(&format!("brig1:{}", URL_SAFE_NO_PAD.encode(json))));
            prop_assert!(!decoded.from.unwrap_or_default().contains(char::is_control));
        }
    }
}
