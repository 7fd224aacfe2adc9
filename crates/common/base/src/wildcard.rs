//! Patterns with `*`, for names that documents list.

/// `*` stands for any characters of one name, so not for `/`. `**` stands for `/` too.
pub fn matches(pattern: &str, text: &str) -> bool {
    matches_with(pattern, text, |_| true)
}

/// As [`matches`], where a `*` takes only the characters that are `allowed`.
pub fn matches_with(pattern: &str, text: &str, allowed: fn(char) -> bool) -> bool {
    let Some((before, after)) = pattern.split_once('*') else { return pattern == text };
    let Some(rest) = text.strip_prefix(before) else { return false };
    let (after, takes_slash) =
        after.strip_prefix('*').map_or((after, false), |after| (after, true));
    let end =
        rest.find(|c| if c == '/' { !takes_slash } else { !allowed(c) }).unwrap_or(rest.len());
    (0..=end).filter_map(|taken| rest.get(taken..)).any(|left| matches_with(after, left, allowed))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_star_stays_within_one_name_and_its_characters() {
        assert!(
            matches("python3*", "python3")
                && matches("*-conda-*", "é-conda-gnu")
                && matches("**", "a/b")
        );
        assert!(!matches("*", "a/b") && !matches("a*b", "abc") && !matches("a", "ab"));
        assert!(!matches_with("https://*/mcp", "https://me:pw@host/mcp", char::is_alphanumeric));
    }
}
