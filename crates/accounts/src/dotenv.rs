//! Files of variables, such as `.env`.
//!
//! `$NAME` in a value stays as it is. The usual libraries put the process's variable there, by which a file that a guest
//! has edited could ask for any secret in the user's shell.

/// Parses lines of `NAME=value`, with or without `export` and quotes. The error names the line, and does not quote it.
pub fn parse(text: &str) -> Result<Vec<(String, String)>, String> {
    let text = text.replace("\r\n", "\n").replace('\r', "\n");
    let mut rest = &text[..];
    let mut variables = Vec::new();
    while let Some(first) = rest.trim_start().lines().next() {
        rest = rest.trim_start();
        let start = text.len() - rest.len();
        let fault = |what: &str| format!("line {} {what}", text[..start].matches('\n').count() + 1);
        if first.starts_with('#') {
            rest = &rest[first.len()..];
            continue;
        }
        let (name, _) = first.split_once('=').ok_or_else(|| fault("is not NAME=value"))?;
        let after = &rest[name.len() + 1..];
        let name = name.strip_prefix("export ").unwrap_or(name).trim();
        if name.is_empty() || name.contains(|c: char| c.is_whitespace() || c.is_control()) {
            return Err(fault("has no name, or a space in it"));
        }
        let value;
        (value, rest) = split_value(after)
            .ok_or_else(|| fault("has a quote that is not closed, or text after it"))?;
        variables.push((name.to_owned(), value));
    }
    Ok(variables)
}

/// Splits the value at the start of `text` from the lines after it.
fn split_value(text: &str) -> Option<(String, &str)> {
    let trimmed = text.trim_start_matches([' ', '\t']);
    let Some(quote) = trimmed.chars().next().filter(|c| matches!(c, '"' | '\'')) else {
        let (line, rest) = text.split_once('\n').unwrap_or((text, ""));
        return Some((line.split(" #").next()?.trim().into(), rest));
    };
    let mut value = String::new();
    let mut chars = trimmed[1..].chars();
    loop {
        match chars.next()? {
            c if c == quote => break,
            '\\' if quote == '"' => match chars.next()? {
                'n' => value.push('\n'),
                c @ ('"' | '\\' | '$') => value.push(c),
                c => value.extend(['\\', c]),
            },
            c => value.push(c),
        }
    }
    let (end, rest) = chars.as_str().split_once('\n').unwrap_or((chars.as_str(), ""));
    (end.trim().is_empty() || end.trim().starts_with('#')).then_some((value, rest))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn a_file_reads_as_people_write_it() {
        let text =
            "# note\r\n\r\nexport A = one two # why\r\nB='$HOME #'\nC=\"x\\n\ny\" # z\nD=\rE=a#b";
        let pairs = [("A", "one two"), ("B", "$HOME #"), ("C", "x\n\ny"), ("D", ""), ("E", "a#b")];
        assert_eq!(parse(text).unwrap(), pairs.map(|(name, value)| (name.into(), value.into())));
        assert_eq!(parse("A=1\n\nsecret").unwrap_err(), "line 3 is not NAME=value");
        assert!(parse("A=\"1\nB=2").unwrap_err().starts_with("line 1 has a quote"));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn a_quoted_value_comes_back(value in "[a\"\\\\$#\n 'é]{0,12}", noise in "[A=\"'#\\\\\n\r é]{0,16}") {
            let quoted = value.replace('\\', "\\\\").replace('"', "\\\"");
            prop_assert_eq!(parse(&format!("A=\"{quoted}\"\n")).unwrap(), [("A".into(), value)]);
            prop_assert!(parse(&noise).unwrap_or_default().iter().all(|(name, _)| !name.is_empty()));
        }
    }
}
