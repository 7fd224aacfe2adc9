//! Lengths of time, as users write them: `90s`, `30m`, `1h30m`, `2d`.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use jiff::fmt::friendly::{Spacing, SpanParser, SpanPrinter};
use jiff::{SignedDuration, SpanRelativeTo};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

const MAX: Duration = Duration::from_secs(365 * 24 * 3600);

pub fn parse(text: &str) -> Result<Duration, String> {
    let span = SpanParser::new().parse_span(text.trim().to_lowercase()).ok();
    let signed = span.and_then(|span| span.to_duration(SpanRelativeTo::days_are_24_hours()).ok());
    match signed.and_then(|signed| Duration::try_from(signed).ok()) {
        Some(length) if length.is_zero() || length > MAX => {
            Err(format!("{text:?} is not more than zero and at most 365d"))
        }
        Some(length) => Ok(length),
        None => {
            Err(format!("{text:?} is not a length of time with its unit, such as 90s, 30m or 2h"))
        }
    }
}

/// Writes a length of time in a form that [`parse`] reads.
pub fn format(length: Duration) -> String {
    let signed = SignedDuration::try_from(length).unwrap_or(SignedDuration::MAX);
    SpanPrinter::new().spacing(Spacing::None).duration_to_string(&signed)
}

/// How long a sandbox may be idle before it stops, or `off`.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct IdleStop(pub Option<Duration>);

impl FromStr for IdleStop {
    type Err = String;

    fn from_str(text: &str) -> Result<IdleStop, String> {
        if ["off", "never", "false", "0"].contains(&&*text.trim().to_lowercase()) {
            return Ok(IdleStop(None));
        }
        parse(text)
            .map(|length| IdleStop(Some(length)))
            .map_err(|cause| cause + "; `off` never stops")
    }
}

impl fmt::Display for IdleStop {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.map_or("off".into(), format))
    }
}

impl Serialize for IdleStop {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        to.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for IdleStop {
    /// YAML reads a bare `off` as false, and `30` as a number.
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<IdleStop, D::Error> {
        let value = serde_json::Value::deserialize(from)?;
        value
            .as_str()
            .map_or_else(|| value.to_string().parse(), str::parse)
            .map_err(de::Error::custom)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn a_length_needs_its_unit_and_takes_any_case() {
        for text in ["90m", "1h30m", " 1H 30M\r", "1.5h", "90 minutes", "5400s"] {
            assert_eq!(parse(text), Ok(Duration::from_secs(5400)), "{text}");
        }
        for text in ["30", "", "0s", "-5m", "5m ago", "366d", "1mo", "soon"] {
            assert!(parse(text).is_err(), "{text}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn what_is_printed_is_read_back(millis in 1..=MAX.as_millis() as u64, noise in "[0-9a-z .:-]{0,12}") {
            let length = Duration::from_millis(millis);
            prop_assert_eq!(parse(&format(length)), Ok(length));
            prop_assert!(parse(&noise).ok().is_none_or(|length| !length.is_zero() && length <= MAX));
        }
    }
}
