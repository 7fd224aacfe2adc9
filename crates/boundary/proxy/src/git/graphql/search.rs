//! The text of a search for issues and pull requests.

/// The qualifiers that say where to search.
const PLACES: [&str; 4] = ["repo:", "org:", "user:", "owner:"];

/// The one repository that a search is kept to, as `owner/name`. Returns `None` if it could find anything elsewhere.
pub fn repository(query: &str) -> Option<String> {
    let lowered = query.to_ascii_lowercase();
    if PLACES.iter().map(|place| lowered.matches(place).count()).sum::<usize>() != 1
        || query.contains('\\')
    {
        return None;
    }
    // What stands in quotes or in parentheses is blanked, since a qualifier or an operator there binds nothing outside.
    let (mut depth, mut is_quoted, mut top) = (0u32, false, String::new());
    for c in lowered.chars() {
        match c {
            '"' => is_quoted = !is_quoted,
            '(' | ')' if is_quoted => return None,
            '(' => depth += 1,
            ')' => depth = depth.checked_sub(1)?,
            _ => {}
        }
        top.push(if depth > 0 || is_quoted || "\"()".contains(c) { '\0' } else { c });
    }
    let is_operator = |word: &str| ["or", "not"].contains(&word);
    if depth > 0
        || is_quoted
        || top.split(|c: char| c.is_whitespace() || c == '\0').any(is_operator)
    {
        return None;
    }
    let mut words = top.split(' ').filter(|word| !word.is_empty());
    let named = words.clone().find_map(|word| word.strip_prefix("repo:"))?;
    // A lone minus might negate the word after it.
    words.all(|word| word != "-").then(|| named.to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_search_counts_only_if_one_qualifier_binds_all_of_it() {
        for query in
            ["( a OR b ) author:me repo:Me/App type:pr", r#"label:"good first" repo:me/app"#]
        {
            assert_eq!(repository(query).as_deref(), Some("me/app"), "{query}");
        }
        for query in [
            "secret",
            "repo:me/app OR secret",
            "(a)OR(b) repo:me/app",
            "-repo:me/app",
            "NOT repo:me/app",
            "(repo:me/app OR a)",
            r#"" repo:me/app ""#,
            r#"" repo:me/app"#,
            "repo:me/app repo:me/other",
            "repo:me/app ORG:me",
            "a ) OR ( repo:me/app",
        ] {
            assert_eq!(repository(query), None, "{query}");
        }
    }
}
