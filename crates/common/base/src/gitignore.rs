//! Patterns in the syntax of `.gitignore`.

pub use ignore::gitignore::Gitignore;
use ignore::gitignore::GitignoreBuilder;

/// The text of a line that matches just this name or path.
pub fn escape(path: &str) -> String {
    let is_special =
        |(at, c): &(usize, char)| "*?[]{}\\".contains(*c) || *c == ' ' && at + 1 == path.len();
    path.char_indices()
        .flat_map(|found| is_special(&found).then_some('\\').into_iter().chain([found.1]))
        .collect()
}

/// Compiles patterns so that they match in any letter case, since the host's file system may ignore case.
pub fn matcher(patterns: &[String]) -> Result<Gitignore, String> {
    let mut builder = GitignoreBuilder::new("");
    builder.case_insensitive(true).map_err(|error| error.to_string())?.allow_unclosed_class(false);
    for pattern in patterns {
        if pattern.trim().is_empty()
            || pattern.starts_with('#')
            || pattern.starts_with("./")
            || pattern.contains('\n')
        {
            return Err(format!(
                "the pattern {pattern:?} could never match; write it as a line of .gitignore, such as /.env"
            ));
        }
        builder.add_line(None, pattern).map_err(|error| error.to_string())?;
    }
    builder.build().map_err(|error| error.to_string())
}
