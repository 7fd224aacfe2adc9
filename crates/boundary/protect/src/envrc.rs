//! The files that an `.envrc` loads. direnv approves only the `.envrc` itself, and takes a change of these into the
//! user's shell at the next prompt.

use std::path::PathBuf;

/// The words after which a shell expects a command.
const BEFORE_COMMAND: [&str; 6] = ["if", "then", "else", "do", "{", "("];

/// A file that a script loads.
#[derive(Debug, PartialEq)]
pub(crate) struct Loaded {
    pub path: PathBuf,
    pub how: How,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum How {
    /// It is a file of variables, or of Nix.
    Read,
    /// It is a script, and runs in the same directory.
    Sourced,
    /// It is a script, and runs in its own directory.
    SourcedThere,
}

/// The files that `script` names in plain words. A path that it computes cannot be known without running it.
pub(crate) fn loaded(script: &str) -> Vec<Loaded> {
    let commands = script.lines().flat_map(|line| line.split([';', '&', '|']));
    let mut all = Vec::new();
    for words in commands.filter_map(|command| shlex::split(command.trim_start_matches('\u{feff}')))
    {
        let words = words.iter().map(String::as_str);
        let words = words.skip_while(|word| BEFORE_COMMAND.contains(word));
        let words = Vec::from_iter(words.take_while(|word| !word.contains('>')));
        let (paths, how): (&[&str], _) = match &words[..] {
            ["dotenv" | "dotenv_if_exists"] => (&[".env"], How::Read),
            ["dotenv" | "dotenv_if_exists", ..] => (&words[1..2], How::Read),
            ["source" | ".", _, ..] => (&words[1..2], How::Sourced),
            ["source_env" | "source_env_if_exists", _, ..] => (&words[1..2], How::SourcedThere),
            ["use", "flake", ..] | ["use_flake", ..] => (&["flake.nix", "flake.lock"], How::Read),
            ["use", "nix", ..] | ["use_nix", ..] => (&["shell.nix", "default.nix"], How::Read),
            _ => continue,
        };
        for path in paths {
            let here = ["$PWD/", "${PWD}/", "$(pwd)/"];
            let path = here.iter().find_map(|start| path.strip_prefix(start)).unwrap_or(path);
            let is_plain = !path.is_empty() && !path.contains(['$', '`', '\0']);
            all.extend(is_plain.then(|| Loaded { path: path.into(), how }));
        }
    }
    all
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn the_usual_ways_to_load_a_file_are_read() {
        let script = "\u{feff}dotenv\r\n# dotenv no\n[ -f a ] && dotenv_if_exists 'a b' 2>/dev/null\n\
                      if true; then . \"$PWD/c\"; fi # so\nPATH_add . bin\nsource $HOME/d\nuse nix\n";
        let paths = Vec::from_iter(loaded(script).into_iter().map(|own| own.path));
        assert_eq!(paths, [".env", "a b", "c", "shell.nix", "default.nix"].map(PathBuf::from));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn a_line_counts_whatever_stands_around_it(before in "\\PC*", after in "\\PC*") {
            let found = loaded(&format!("{before}\nsource_env more\n{after}"));
            let more = Loaded { path: "more".into(), how: How::SourcedThere };
            prop_assert!(found.contains(&more));
        }
    }
}
