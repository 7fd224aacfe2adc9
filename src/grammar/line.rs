//! Parses a command line according to the table of verbs.

use std::ffi::OsString;
use std::iter::Peekable;
use std::path::Path;
use std::slice::Iter;

use brig_base::{Failure, Notice, Result};
use brig_plan::project_session::SUFFIX;

use super::table::{self, Bare};
use super::{Flag, Need, Verb, flags};

type Words<'a> = Peekable<Iter<'a, OsString>>;

/// A parsed command line. After a failed read it holds what came before the mistake, which
/// completion and `--json` use.
#[derive(Debug, Default)]
pub struct Line {
    pub verb: Option<&'static Verb>,
    /// The verb or noun, in its current spelling.
    pub topic: String,
    /// The verb was typed in a retired spelling.
    pub is_retired: bool,
    pub wants_help: bool,
    pub operands: Vec<String>,
    /// The words for the agent or the command in the guest, untouched.
    pub tail: Vec<OsString>,
    /// A `--` ended brig's flags.
    pub flags_ended: bool,
    /// The `--` that ended brig's flags came before the first operand.
    pub operands_follow_marker: bool,
    /// The last flag, if its value is missing.
    pub unfinished: Option<&'static Flag>,
    /// Warnings about the line, such as for a retired spelling.
    pub notices: Vec<Notice>,
    /// The line names a Brigfile's target, whose ref brig fills in among the operands.
    pub is_of_target: bool,
    global: Vec<&'static Flag>,
    given: Vec<(&'static Flag, String)>,
}

impl Line {
    pub fn has(&self, flag: &Flag) -> bool {
        self.global.iter().any(|given| given.name == flag.name)
            || self.values(flag).next().is_some()
    }

    pub fn values(&self, flag: &Flag) -> impl Iterator<Item = &str> {
        let name = flag.name;
        self.given
            .iter()
            .filter(move |(given, _)| given.name == name)
            .map(|(_, value)| value.as_str())
    }

    /// The flag's value. If it was given several times, the last counts.
    pub fn value(&self, flag: &Flag) -> Option<&str> {
        self.values(flag).last()
    }

    /// The operand at `position`, or an empty string.
    pub fn operand(&self, position: usize) -> &str {
        self.operands.get(position).map_or("", String::as_str)
    }

    /// Whether a flag names a Brigfile's target, so that no operand is the ref.
    pub fn names_target(&self) -> bool {
        self.verb.is_some_and(|verb| verb.ref_position().is_some())
            && flags::OF_TARGET.iter().any(|flag| self.has(flag))
    }

    pub fn is_quiet(&self) -> bool {
        self.global.contains(&&flags::QUIET)
    }

    /// Parses `words`, the arguments after the program's name, into this line.
    pub fn read(&mut self, words: &[OsString]) -> Result<()> {
        let mut words = words.iter().peekable();
        self.read_global_flags(&mut words)?;
        self.read_verb(&mut words)?;
        let Some(verb) = self.verb else { return Ok(()) };
        self.read_arguments(verb, &mut words)?;
        if self.wants_help { Ok(()) } else { self.check(verb) }
    }

    /// Reads `[flags] <agent> [args]` as a `run` of that agent's project session. Returns `None` for any other
    /// line. A verb wins over an agent of the same name.
    pub fn of_agent(
        words: &[OsString],
        is_agent: &dyn Fn(&str) -> bool,
    ) -> Option<(Line, Result<()>)> {
        let run = table::verb("run")?;
        let mut line = Line { verb: Some(run), topic: run.name.into(), ..Line::default() };
        let mut read = Ok(());
        let mut words = words.iter().peekable();
        while let Some(word) = words.next_if(|word| is_flag(word)) {
            let word = word.to_str()?;
            match flags::GLOBAL.iter().find(|flag| flag.is_spelt(word)) {
                Some(flag) => line.global.push(flag),
                None => {
                    read = read.and(line.read_flag(
                        run.flag(word.split('=').next()?)?,
                        word,
                        &mut words,
                    ))
                }
            }
        }
        let is_verb = |word: &str| {
            table::verb(word).is_some()
                || table::noun(word).is_some()
                || table::renamed(word).is_some()
        };
        let agent = words.next()?.to_str().filter(|word| !is_verb(word) && is_agent(word))?;
        line.operands.push(format!("{agent}{SUFFIX}"));
        let names_project = |word: &str| {
            word == "."
                || ["/", "./", "../"].iter().any(|start| word.starts_with(start))
                    && Path::new(word).is_dir()
        };
        let project = words.next_if(|word| word.to_str().is_some_and(names_project));
        line.operands.extend(project.and_then(|word| word.to_str()).map(String::from));
        line.tail = words.cloned().collect();
        if line.names_target() {
            read = read.and(Err(takes_no_ref(agent)));
        }
        Some((line, read))
    }

    fn read_global_flags(&mut self, words: &mut Words<'_>) -> Result<()> {
        while let Some(word) = words.next_if(|word| is_flag(word) && *word != "--version") {
            match flags::GLOBAL
                .iter()
                .find(|flag| word.to_str().is_some_and(|word| flag.is_spelt(word)))
            {
                Some(flag) => self.global.push(flag),
                None if is_help(word) => self.wants_help = true,
                None => {
                    return Err(Failure::usage(format!(
                        "unknown flag {word:?} before the command. brig takes a command first: \
                         `brig run claude`, `brig ls`. If {word:?} is the agent's, it goes after the profile"
                    )));
                }
            }
        }
        Ok(())
    }

    fn read_verb(&mut self, words: &mut Words<'_>) -> Result<()> {
        let Some(first) = words.next().map(utf8).transpose()? else { return Ok(()) };
        let mut typed = first.to_owned();
        self.topic = table::renamed(first)
            .unwrap_or(if first == "--version" { "version" } else { first })
            .into();
        let mut retired = table::renamed(first).is_some();
        if let Some(noun) = table::noun(&self.topic) {
            let mut subverb = words.next_if(|word| !is_flag(word)).map(utf8).transpose()?;
            if subverb.is_none() && (self.wants_help || words.clone().any(is_help)) {
                self.wants_help = true;
                return Ok(());
            }
            typed.extend(subverb.iter().map(|subverb| format!(" {subverb}")));
            if let Bare::Runs(default) = noun.bare {
                subverb.get_or_insert(default);
            }
            let choices = table::subverbs(noun.name).join(", ");
            let missing = format!("{} needs a subcommand: {choices}", noun.name);
            let subverb = subverb.ok_or_else(|| match noun.bare {
                Bare::ExitsOne => Failure::general(missing),
                _ => Failure::usage(missing),
            })?;
            let name = format!("{} {subverb}", noun.name);
            retired |= table::renamed(&name).is_some();
            self.verb = table::verb(table::renamed(&name).unwrap_or(&name));
            if self.verb.is_none() {
                let failure = Failure::usage(format!(
                    "unknown subcommand {subverb:?}; {} has {choices}",
                    noun.name
                ));
                return Err(failure.suggest(subverb, table::subverbs(noun.name)));
            }
        } else {
            // A verb may have subverbs too, as `config` has.
            let subverbs = table::subverbs(&self.topic);
            let subverb = words.next_if(|word| subverbs.iter().any(|subverb| *word == subverb));
            let name = subverb
                .map_or(self.topic.clone(), |subverb| format!("{first} {}", subverb.display()));
            self.verb = table::verb(&name).filter(|_| !first.contains(' '));
        }
        let verb = self.verb.ok_or_else(|| unknown_command(first))?;
        self.topic = verb.name.into();
        if let Some(new) = verb.successor.or(retired.then_some(verb.name)) {
            self.is_retired = true;
            self.notices.push(retirement(&format!("brig {typed}"), &format!("brig {new}")));
        }
        if typed == "template edit" {
            return Err(
                Failure::usage("`brig template` has no edit").action("use `brig agent edit`")
            );
        }
        Ok(())
    }

    fn read_arguments(&mut self, verb: &'static Verb, words: &mut Words<'_>) -> Result<()> {
        while let Some(word) = words.next() {
            let has_ref = verb.has_tail && !self.operands.is_empty();
            let has_target = verb.has_tail && self.names_target();
            // After a target only `--` begins an agent's words, so that a ref is never taken for one.
            let guests_turn =
                has_ref || has_target && (self.flags_ended || verb.operands.len() == 1);
            if word == "--" && !self.flags_ended {
                self.flags_ended = true;
            } else if is_flag(word) && !self.flags_ended {
                let text = word.to_string_lossy();
                let name = text.split('=').next().unwrap_or_default();
                match verb.flag(name).filter(|flag| !(flag.before_ref && has_ref)) {
                    Some(flag) => self.read_flag(flag, utf8(word)?, words)?,
                    None if name == flags::NO_PROJECT.name && verb.run_line => {
                        return Err(Failure::usage(format!(
                            "--no-project is for run and plan, not {}",
                            verb.name
                        )));
                    }
                    None if guests_turn && (has_ref || !is_help(word)) => {
                        return self.read_tail(verb, word, words);
                    }
                    None if is_help(word) => {
                        self.wants_help = true;
                        return Ok(());
                    }
                    None if has_target => {
                        return Err(unknown_flag(verb, name, false)
                            .action("if it is the agent's, put it after --"));
                    }
                    None => return Err(unknown_flag(verb, name, self.operands.is_empty())),
                }
            } else if guests_turn
                && (self.flags_ended || has_target || verb.operand(self.operands.len()).is_none())
            {
                return self.read_tail(verb, word, words);
            } else if has_target {
                return Err(takes_no_ref(&word.to_string_lossy()));
            } else {
                self.operands_follow_marker |= self.flags_ended && self.operands.is_empty();
                self.operands.push(utf8(word)?.to_owned());
            }
        }
        Ok(())
    }

    fn read_flag(&mut self, flag: &'static Flag, word: &str, words: &mut Words<'_>) -> Result<()> {
        let (name, attached) =
            word.split_once('=').map_or((word, None), |(name, value)| (name, Some(value)));
        if let Some(new) = flag.successor.or(flag.retired.contains(&name).then_some(flag.name)) {
            self.notices.push(retirement(name, new));
        }
        let value = match (flag.value, attached) {
            (None, None) => "",
            (None, Some(_)) => return Err(Failure::usage(format!("{name} takes no value"))),
            (Some(placeholder), attached) => {
                let value = attached
                    .map_or_else(|| words.next().map(utf8).transpose(), |value| Ok(Some(value)))?;
                self.unfinished = value.is_none().then_some(flag);
                let value = value.filter(|value| !value.is_empty());
                value.ok_or_else(|| {
                    Failure::usage(format!("{name} needs a value: {name} {placeholder}"))
                })?
            }
        };
        self.given.push((flag, value.to_owned()));
        Ok(())
    }

    fn read_tail(&mut self, verb: &Verb, first: &OsString, rest: &mut Words<'_>) -> Result<()> {
        self.tail = [first.clone()].into_iter().chain(rest.cloned()).collect();
        let starts_an_agent = verb.operands.len() > 1;
        let open = self.tail.iter().take_while(|word| !self.flags_ended && *word != "--");
        for (at, name) in open.filter_map(|word| word.to_str()?.split('=').next()).enumerate() {
            let ours = |flag: &Flag| flag.listed_spellings().any(|spelling| spelling == name);
            let is_early = verb.flag(name).is_some_and(|flag| flag.before_ref);
            // A guest command's short flags, as in `ls -d`, are plainly its own. So is `--rm` or
            // `--timeout` anywhere but straight after the ref.
            if verb
                .all_flags()
                .filter(|flag| !flags::OF_TARGET.contains(flag))
                .chain([&flags::QUIET])
                .any(ours)
                && !(is_early && self.operands.is_empty())
                && (starts_an_agent || name.starts_with("--"))
                && (!is_early || at == 0)
            {
                let whom = if starts_an_agent { "the agent" } else { "the command" };
                self.notices.push(
                    Notice::new(format!("{name} is a brig flag, but here it goes to {whom}"))
                        .action(format!(
                            "if it is for brig, move it before {:?}; if not, put -- {}",
                            if is_early { self.operand(0).as_ref() } else { first.as_os_str() },
                            if is_early { "before it" } else { "there" }
                        )),
                );
            }
        }
        Ok(())
    }

    fn check(&self, verb: &Verb) -> Result<()> {
        if self.global.contains(&&flags::JSON) && !verb.global_json {
            return Err(no_json(verb));
        }
        let usage =
            format!("usage: {}", format!("brig {} {}", verb.name, verb.usage[0]).trim_end());
        // Without this check `rm -f .`, typed from habit, would remove the default target's sandbox.
        let has_default = verb.has_tail || matches!(verb.name, "info" | "env");
        if self.names_target() && !has_default && !self.has(&flags::TARGET) {
            let text = format!(
                "-f, --file and --session are for a Brigfile's target, and {} needs --target with them",
                verb.name
            );
            return Err(Failure::usage(text).note(usage));
        }
        // A target stands for one operand.
        let given = self.operands.len() + usize::from(self.names_target() && verb.name != "cp");
        if let Some(stray) = (0..given).find(|at| verb.operand(*at).is_none()) {
            return Err(match verb.ref_position().filter(|_| given > self.operands.len()) {
                Some(at) => takes_no_ref(self.operand(at)),
                None => Failure::usage(format!("unexpected argument {:?}", self.operand(stray)))
                    .note(usage),
            });
        }
        match verb.operands.get(given).map(|missing| (missing.name, missing.need)) {
            // `run` needs no ref if the project has a Brigfile, which is checked later.
            Some((_, Need::Subject)) if verb.name == "run" => Ok(()),
            Some((_, Need::Subject)) => Err(self.missing_subject()),
            Some((name, Need::Required)) => {
                Err(Failure::usage(format!("{} needs its <{name}>", verb.name)).note(usage))
            }
            _ => Ok(()),
        }
    }

    /// The failure for a verb that was given no ref or name to act on.
    pub fn missing_subject(&self) -> Failure {
        let name = &self.topic;
        Failure::general(format!(
            "{name} needs a profile, for example `brig {name} claude`. `brig agent ls` lists them"
        ))
    }
}

fn takes_no_ref(word: &str) -> Failure {
    Failure::usage(format!("a target takes no ref and no project, so not {word:?}"))
        .action("drop it; the words for an agent go after --")
}

fn is_flag(word: &OsString) -> bool {
    word.len() > 1 && word.as_encoded_bytes().starts_with(b"-")
}

fn is_help(word: &OsString) -> bool {
    word == "--help" || word == "-h"
}

fn utf8(word: &OsString) -> Result<&str> {
    word.to_str().ok_or_else(|| Failure::usage(format!("{word:?} is not valid UTF-8")))
}

fn retirement(old: &str, new: &str) -> Notice {
    Notice::new(format!("`{old}` is now `{new}`"))
        .note("the old spelling is deprecated, and keeps working")
}

pub fn unknown_command(typed: &str) -> Failure {
    if typed == "shell" {
        return Failure::usage("`brig shell` was removed").action("use `brig sh`");
    }
    Failure::general(format!("unknown command {typed:?} (try `brig help`)")).suggest(
        typed,
        table::commands().into_iter().chain(["claude", "codex", "gemini", "opencode"]),
    )
}

fn unknown_flag(verb: &Verb, name: &str, before_ref: bool) -> Failure {
    if name == flags::JSON.name {
        return no_json(verb);
    }
    let failure = Failure::usage(if verb.run_line && before_ref {
        format!(
            "unknown flag {name:?} before the profile name. brig's own flags come before the profile and the \
             agent's after it; put {name:?} after the profile to pass it through, or -- to end brig's flags"
        )
    } else {
        format!("unknown flag {name:?} (try `brig help {}`)", verb.name)
    });
    if flags::GLOBAL.iter().any(|flag| flag.is_spelt(name)) {
        return failure.action(format!(
            "brig's own {name} goes before the command: brig {name} {}",
            verb.name
        ));
    }
    let long_flags =
        verb.all_flags().flat_map(Flag::listed_spellings).filter(|flag| flag.starts_with("--"));
    failure.suggest(name, long_flags)
}

fn no_json(verb: &Verb) -> Failure {
    let failure = Failure::usage(format!(
        "`brig {}` has no --json output. --json is for the read verbs: ls, info, plan, agent ls, secret ls, \
         doctor, version and the network verbs (env takes it too, but env is deprecated; prefer info), and \
         for run and sh",
        verb.name.split(' ').next().unwrap_or_default()
    ));
    match verb.flag(flags::JSON.name) {
        Some(_) => {
            failure.action(format!("put it after the subcommand: brig {} --json", verb.name))
        }
        None => failure,
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::sample::select;
    use proptest::test_runner::RngSeed;

    use super::*;

    const VOCABULARY: &[&str] = &[
        "run",
        "sh",
        "rm",
        "agent",
        "ls",
        "claude",
        "dir",
        "--",
        "-",
        "",
        "--mem",
        "--mem=1",
        "-d",
        "-q",
        "-p",
        "--json",
        "--help",
        "--image",
        "--no-project",
        "-n",
        "=",
        "é",
    ];

    fn read(words: &[&str]) -> Result<Line> {
        let mut line = Line::default();
        line.read(&words.iter().map(OsString::from).collect::<Vec<_>>()).map(|()| line)
    }

    fn words() -> impl Strategy<Value = Vec<&'static str>> {
        prop::collection::vec(select(VOCABULARY), 0..7)
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 2000, ..Default::default() })]

        #[test]
        fn the_tail_of_any_accepted_line_is_its_last_words(words in words()) {
            if let Ok(line) = read(&words) {
                prop_assert!(line.tail.iter().rev().zip(words.iter().rev()).all(|(got, typed)| got == typed));
            }
        }

        #[test]
        fn all_after_the_marker_reaches_the_agent(tail in words()) {
            let line = read(&[&["run", "claude", "--"], &tail[..]].concat()).unwrap();
            prop_assert_eq!(&line.tail, &tail);
            prop_assert!(line.operands == ["claude"] && line.given.is_empty() && line.notices.is_empty());
        }

        #[test]
        fn all_after_the_agents_first_word_is_the_agents(tail in words()) {
            let line = read(&[&["run", "claude", "dir", "-p"], &tail[..]].concat()).unwrap();
            prop_assert_eq!(&line.tail[1..], &tail[..]);
            prop_assert!(line.given.is_empty() && !line.wants_help);
        }

        #[test]
        fn a_flag_means_the_same_in_each_position(at in 1..=3usize, value in select(VOCABULARY)) {
            prop_assume!(!value.is_empty());
            let mut words = vec!["run", "claude", "dir", "go"];
            words.splice(at..at, ["--image", value]);
            let line = read(&words).unwrap();
            prop_assert_eq!(line.value(&flags::IMAGE), Some(value));
            prop_assert!(line.operands == ["claude", "dir"] && line.tail == ["go"] && line.notices.is_empty());
        }
    }
}
