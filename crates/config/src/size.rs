//! Sizes, as users write them: `500M`, `20G`, `1.5 GiB`.

use std::fmt;
use std::str::FromStr;

/// Parses a size into bytes. Each unit is 1,024 of the one below. A bare number is refused, since `mem` counts in MB.
pub fn parse(text: &str) -> Result<u64, String> {
    let parsed = parse_size::Config::new().with_binary().parse_size(text.trim()).ok();
    parsed
        .filter(|_| text.trim().ends_with(char::is_alphabetic))
        .ok_or_else(|| format!("{text:?} is not a size with its unit, such as 500M or 20G"))
}

/// How much the history of a sandbox's project may keep in copies.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum HistoryLimit {
    /// The limit is a fraction of the free disk.
    #[default]
    Auto,
    /// The sandbox's changes are not recorded.
    Off,
    Bytes(u64),
}

impl FromStr for HistoryLimit {
    type Err = String;

    fn from_str(text: &str) -> Result<HistoryLimit, String> {
        match &*text.trim().to_lowercase() {
            "auto" => Ok(HistoryLimit::Auto),
            "off" => Ok(HistoryLimit::Off),
            _ => parse(text)
                .map(HistoryLimit::Bytes)
                .map_err(|cause| cause + "; `auto` and `off` are the other values"),
        }
    }
}

impl fmt::Display for HistoryLimit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            HistoryLimit::Auto => f.write_str("auto"),
            HistoryLimit::Off => f.write_str("off"),
            HistoryLimit::Bytes(bytes) => {
                let step = (bytes.trailing_zeros() / 10).min(4);
                write!(f, "{}{}", bytes >> (10 * step), ["B", "K", "M", "G", "T"][step as usize])
            }
        }
    }
}

brig_base::as_text!(HistoryLimit);

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn a_size_needs_its_unit() {
        assert_eq!(["20G", " 20gb ", "20 GiB", "20480m"].map(parse), [const { Ok(20 << 30) }; 4]);
        assert!(
            ["20", "G", "-1G", "20X", "", "99999999999T"].map(parse).iter().all(Result::is_err)
        );
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn a_limit_is_read_back(number: u16, shift in 0..45u32) {
            let limit = HistoryLimit::Bytes(u64::from(number) << shift);
            prop_assert_eq!(limit.to_string().parse(), Ok(limit));
        }
    }
}
