//! Builds the help texts from the table of verbs.

use brig_base::Result;

use super::line::unknown_command;
use super::{Flag, Verb, flags, table};

const WIDTH: usize = 88;

/// The help for `topic`, which is empty, a noun or a verb.
pub fn text(topic: &str) -> Result<String> {
    let topic = table::renamed(topic).unwrap_or(topic);
    match (table::verb(topic), table::noun(topic)) {
        (Some(verb), _) => Ok(of_verb(verb)),
        (_, Some(noun)) => {
            let verbs =
                table::verbs().filter(|verb| verb.name.split(' ').next() == Some(noun.name));
            let rows =
                columns(verbs.map(|verb| (form(verb, verb.usage[0]), verb.summary)).collect());
            let name = noun.name;
            Ok(format!(
                "brig {name}: {}\n\nUsage:\n{rows}\n`brig help {name} <subcommand>` lists its flags.\n",
                noun.summary
            ))
        }
        _ if topic.is_empty() => Ok(overview()),
        _ => Err(unknown_command(topic)),
    }
}

fn overview() -> String {
    let summary = |name: &str| {
        table::noun(name).map(|noun| noun.summary).or(table::verb(name).map(|verb| verb.summary))
    };
    let commands =
        table::commands().into_iter().filter_map(|name| Some((name.to_owned(), summary(name)?)));
    format!(
        "brig runs a coding agent in a microVM that sees one project.\n\n\
         Usage:\n  brig [global flags] <command> [flags] [arguments]\n  \
brig [flags] <agent> [args...]    run the agent in this project's own sandbox\n  brig run claude ~/code/demo\n\n\
         Commands:\n{}\nGlobal flags, before the command:\n{}\n\
         Flags of run, sh, info and plan, before the agent's first word:\n{}\n\
More of them, only before the ref:\n{}\n\
In place of a ref:\n{}\n\
         `brig help <command>` says more.\n",
        columns(commands.collect()),
        flag_list(flags::GLOBAL.iter().copied()),
        flag_list(flags::run_line().filter(|flag| !flag.before_ref)),
        flag_list(flags::run_line().filter(|flag| flag.before_ref)),
        flag_list(flags::OF_TARGET.iter().copied()),
    )
}

fn of_verb(verb: &Verb) -> String {
    let mut text = format!("brig {}: {}\n\nUsage:\n", verb.name, verb.summary);
    text.extend(verb.usage.iter().map(|usage| format!("  {}\n", form(verb, usage))));
    text.extend(
        verb.successor.map(|new| format!("\nThis is a retired spelling of `brig {new}`.\n")),
    );
    if !verb.details.is_empty() {
        text += &format!("\n{}\n", textwrap::fill(verb.details, WIDTH));
    }
    // `stop` and `rm` accept the flags of `run`, so that a script can reuse its arguments. Those flags mean nothing
    // to them, so their help leaves them out.
    let shapes_a_run = verb.flags.contains(&&flags::JSON);
    let has_ref = verb.ref_position().is_some();
    for (title, before_ref) in [("Flags", false), ("Flags, only before the ref", true)] {
        let is_own = |flag: &&Flag| verb.flags.contains(flag);
        let shown = verb
            .all_flags()
            .filter(|flag| is_own(flag) || shapes_a_run && !flags::OF_TARGET.contains(flag));
        let listed = flag_list(shown.filter(|flag| (flag.before_ref && has_ref) == before_ref));
        if !listed.is_empty() {
            text += &format!("\n{title}:\n{listed}");
        }
    }
    if has_ref {
        text +=
            "\nIn place of a ref it takes --target NAME, with --session NAME and --file PATH.\n";
    }
    text
}

fn form(verb: &Verb, usage: &str) -> String {
    format!("brig {} {usage}", verb.name).trim_end().to_owned()
}

fn flag_list(flags: impl Iterator<Item = &'static Flag>) -> String {
    let row = |flag: &Flag| {
        let spellings = flag.listed_spellings().collect::<Vec<_>>().join(", ");
        (format!("{spellings} {}", flag.value.unwrap_or_default()).trim_end().to_owned(), flag.help)
    };
    columns(flags.filter(|flag| flag.successor.is_none()).map(row).collect())
}

fn columns(rows: Vec<(String, &str)>) -> String {
    let width = rows.iter().map(|(term, _)| term.len()).max().unwrap_or(0);
    let indent = " ".repeat(width + 4);
    let row = |(term, help): &(String, &str)| {
        let first = format!("  {term:width$}  ");
        textwrap::fill(
            help,
            textwrap::Options::new(WIDTH).initial_indent(&first).subsequent_indent(&indent),
        ) + "\n"
    };
    rows.iter().map(row).collect()
}
