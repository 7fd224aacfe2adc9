//! `brig network log`, and the warning about refused destinations at the end of a run.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use brig_base::json::{self, is_default};
use brig_base::{Context, Notice, Result, text};
use brig_config::brigfile::Brigfile;
use brig_egress::{Destination, Traffic};
use brig_runtime::State;
use brig_sandbox::Sandbox;
use jiff::Timestamp;
use serde::Serialize;

use crate::grammar::{Line, flags};
use crate::{console, request};

const POLL: Duration = Duration::from_millis(500);
const MAX_NAMED: usize = 10;
/// The least width of each column, so that the rows which `--follow` adds later line up.
const WIDTHS: [usize; 6] = [32, 5, 7, 5, 9, 9];

#[derive(Serialize)]
struct NetworkLog<'a> {
    sandbox: &'a str,
    destinations: Vec<Row<'a>>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Row<'a> {
    #[serde(flatten)]
    destination: &'a Destination,
    verdict: &'static str,
    rule: &'a str,
    count: u64,
    bytes_sent: u64,
    bytes_received: u64,
    last_seen: String,
    #[serde(skip_serializing_if = "is_default")]
    fix: Option<String>,
}

impl<'a> Row<'a> {
    fn new(traffic: &'a Traffic, fixes: &Fixes) -> Row<'a> {
        Row {
            destination: &traffic.destination,
            verdict: if traffic.allowed { "allowed" } else { "refused" },
            rule: &traffic.rule,
            count: traffic.count,
            bytes_sent: traffic.sent,
            bytes_received: traffic.received,
            last_seen: format!(
                "{:.0}",
                Timestamp::from_millisecond(traffic.last as i64).unwrap_or_default()
            ),
            fix: fixes.lift(traffic).map(|(start, end)| start + &end),
        }
    }

    fn cells(&self) -> Vec<String> {
        let sent = text::size(self.bytes_sent);
        let received = text::size(self.bytes_received);
        let protocol = self.destination.protocol.to_string();
        let count = self.count.to_string();
        let rule = self
            .fix
            .iter()
            .fold(self.rule.to_owned(), |rule, fix| format!("{rule} (`{fix}` allows it)"));
        vec![
            self.destination.to_string(),
            protocol,
            self.verdict.into(),
            count,
            sent,
            received,
            rule,
        ]
    }
}

/// Builds the commands that would allow what a sandbox was refused.
struct Fixes {
    /// The start of a command that adds a host port. `--host-port` replaces the list of ports, so the command
    /// repeats those that are open.
    reopen: String,
    /// For each policy of the sandbox's Brigfile: the start of the `brig policy allow` command, which cannot change
    /// such a policy, and the advice to give in its place.
    in_brigfile: Vec<(String, String)>,
}

impl Fixes {
    fn of(sandbox: &Sandbox) -> Fixes {
        let record = sandbox.record.clone().unwrap_or_default();
        // A config that does not load must not hide the log, and the advised command would name that fault.
        let open: String = sandbox
            .host_ports()
            .into_iter()
            .flatten()
            .map(|port| format!("--host-port {port} "))
            .collect();
        let file = record
            .target
            .as_ref()
            .and_then(|own| Brigfile::from_documents(&own.file, &own.documents).ok());
        let aliases = file.iter().flat_map(|file| file.policies.keys());
        let by_hand = |alias: &String| {
            (
                format!("brig policy allow {alias} "),
                format!("in the Brigfile's policy {alias}, allow "),
            )
        };
        Fixes {
            reopen: format!("brig run -d {} {open}", record.reference()),
            in_brigfile: aliases.map(by_hand).collect(),
        }
    }

    /// The fix for a refusal, in two parts: a start that it may share with other fixes, and its own end.
    fn lift(&self, traffic: &Traffic) -> Option<(String, String)> {
        let fix = traffic.fix.clone()?;
        let host = &traffic.destination.host;
        let by_hand = self.in_brigfile.iter().find(|(command, _)| fix.starts_with(command));
        let answer = fix.rsplit_once(' ').filter(|_| fix.starts_with("brig network allow "));
        Some(match (fix.strip_suffix(host), by_hand, answer) {
            _ if fix.starts_with("--host-port") => (self.reopen.clone(), fix),
            (_, Some((_, advice)), _) => (advice.clone(), host.clone()),
            (_, _, Some((start, subject))) => (format!("{start} "), subject.into()),
            (Some(start), ..) if start.starts_with("brig policy allow ") => {
                (start.into(), host.clone())
            }
            _ => (fix, String::new()),
        })
    }
}

pub fn log(context: &Context, line: &Line) -> Result<u8> {
    let opened = request::sandbox(context, line, &Default::default())?;
    let reference = line.operand(0);
    opened.check_exists()?;
    let sandbox = opened.name();
    let follows = line.has(&flags::FOLLOW);
    let fixes = Fixes::of(&opened);
    let mut header = Some(
        ["DESTINATION", "PROTO", "VERDICT", "COUNT", "SENT", "RECEIVED", "RULE"]
            .map(String::from)
            .to_vec(),
    );
    let mut shown = Vec::new();
    loop {
        let goes_on = follows && opened.state()? == State::Running;
        let traffic = opened.traffic()?;
        let changed =
            traffic.iter().enumerate().filter(|(at, entry)| shown.get(*at) != Some(*entry));
        let mut destinations: Vec<_> = changed.map(|(_, entry)| Row::new(entry, &fixes)).collect();
        destinations.sort_by_key(|row| (&row.destination.host, row.destination.port));
        let output = match (line.has(&flags::JSON), follows) {
            (true, true) if destinations.is_empty() => String::new(),
            (true, _) => {
                let report = console::report("NetworkLog", NetworkLog { sandbox, destinations });
                (if follows { json::compact(&report) } else { json::indented(&report) }) + "\n"
            }
            (false, false) if destinations.is_empty() => {
                format!("{reference} has tried no destination\n")
            }
            (false, _) => {
                let rows: Vec<_> =
                    header.take().into_iter().chain(destinations.iter().map(Row::cells)).collect();
                text::printable(&console::table(&rows, "  ", if follows { &WIDTHS } else { &[] }))
            }
        };
        if !console::write(output.as_bytes())? || !goes_on {
            return Ok(0);
        }
        shown = traffic;
        std::thread::sleep(POLL);
    }
}

/// Warns of what a command was refused, and says how to allow it.
pub fn name_refusals(context: &Context, sandbox: &Sandbox, refused: &[Traffic]) {
    if refused.is_empty() {
        return;
    }
    let reference = sandbox.session.reference();
    let fixes = Fixes::of(sandbox);
    let mut notice = Notice::new(format!("{reference} was refused these destinations:"));
    let mut commands = BTreeMap::<String, BTreeSet<String>>::new();
    for traffic in refused.iter().take(MAX_NAMED) {
        notice = notice.note(format!("{} ({})", traffic.destination, traffic.rule));
        if let Some((start, end)) = fixes.lift(traffic) {
            commands.entry(start).or_default().insert(end);
        }
    }
    if refused.len() > MAX_NAMED {
        notice = notice.note(format!(
            "and {} more, which `brig network log {reference}` lists",
            refused.len() - MAX_NAMED
        ));
    }
    let whole = commands.into_iter().map(|(start, hosts)| start + &Vec::from_iter(hosts).join(" "));
    context.warn(whole.fold(notice, Notice::action));
}
