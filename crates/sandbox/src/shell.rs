//! The guest's argv for `brig sh`.

use std::ffi::OsString;

use brig_base::{Context, Failure, Notice, Result};
use brig_runtime::exec::Command;

/// The options of `sh` that `set` takes too.
const SETTABLE: &str = "abCefhmnuvx";
const SHELL_SYNTAX: [char; 11] = [' ', '\t', '\n', '|', '&', ';', '<', '>', '$', '`', '*'];

/// Makes the command for the `words` of `brig sh`: a login shell if there are none, a script after `-c`, and
/// otherwise one program with its arguments.
pub fn command(context: &Context, words: &[OsString]) -> Result<Command> {
    let mut argv: Vec<OsString> = vec!["bash".into()];
    if words.is_empty() {
        argv.push("-l".into());
    } else if let Some((options, rest)) = split_options(words) {
        let script = rest.first().filter(|script| !script.to_string_lossy().trim().is_empty());
        let script = script.ok_or_else(|| {
            Failure::usage("-c needs a script").action("for example: -c 'ls | wc -l'")
        })?;
        // The options are set inside the script, so that they do not apply to the login profile. They go on
        // its first line, so that its line numbers stay right.
        let mut text =
            OsString::from(if options.is_empty() { options } else { format!("set{options}; ") });
        text.push(script);
        argv.extend(["-lc".into(), "--".into(), text]);
        argv.extend(rest[1..].iter().cloned());
    } else {
        if let [word] = words
            && word.to_string_lossy().contains(SHELL_SYNTAX)
        {
            context.warn(
                Notice::new(format!("{word:?} is read as the name of one command"))
                    .action("to run it as a script, put -c before it"),
            );
        }
        argv.extend(["-lc", "\"$@\"", "bash"].map(OsString::from));
        argv.extend(words.iter().cloned());
    }
    Ok(Command {
        fallback: Some("/bin/sh".into()),
        title: Some(title(words)),
        ..Command::new(argv)
    })
}

/// The title of the command: the name of the program that the words start, or else `shell`. A leading
/// assignment is never used, since it may hold a secret.
fn title(words: &[OsString]) -> String {
    let first = split_options(words).map_or(words, |(_, rest)| rest).first();
    let text = first.map(|word| word.to_string_lossy()).unwrap_or_default();
    let word = text.trim_start().split(SHELL_SYNTAX).next().unwrap_or_default();
    let is_plain = |c: char| c.is_alphanumeric() || "._+-/".contains(c);
    let program =
        word.rsplit('/').next().filter(|name| !name.is_empty() && word.chars().all(is_plain));
    format!("{:.32}", program.unwrap_or("shell"))
}

/// If the words begin with options that end in `-c`, returns those options in the form that `set` takes, and
/// the remaining words.
fn split_options(mut words: &[OsString]) -> Option<(String, &[OsString])> {
    let mut options = String::new();
    loop {
        let letters = words.split_off_first()?.to_str()?.strip_prefix('-')?;
        for letter in letters.chars() {
            match letter {
                'c' | 'l' => {}
                'o' => {
                    let name = words
                        .split_off_first()?
                        .to_str()
                        .filter(|name| name.chars().all(|c| c.is_ascii_lowercase()))?;
                    options += &format!(" -o {name}");
                }
                _ if SETTABLE.contains(letter) => options += &format!(" -{letter}"),
                _ => return None,
            }
        }
        if letters.contains('c') {
            return Some((options, words));
        }
    }
}
