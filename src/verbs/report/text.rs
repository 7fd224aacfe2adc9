//! A report for people, cut to one screen.

use std::collections::{BTreeMap, BTreeSet};

use brig_base::text::{counted, printable};
use brig_egress::{ProxiedRequest, Traffic, Transport};
use brig_review::activity::{Activity, ChangedFile};
use brig_review::patch::quoted;
use brig_review::risk::Risk;
use brig_runtime::requests::{Handled, Kind};
use brig_sandbox::Sandbox;
use brig_sandbox::report::Report;
use jiff::Timestamp;

use super::Next;
use crate::console;
use crate::verbs::runs::Summary;

/// How many runs are shown without `--all`. The next four limit the other lists in the same way.
const RUNS: usize = 4;
const FILES: usize = 8;
const COMMITS: usize = 3;
const NAMES: usize = 3;
const REQUESTS: usize = 3;
const SUBJECT: usize = 60;
const PATH: usize = 100;

struct Page {
    /// A heading, which only a section's first row has, and the text.
    rows: Vec<Vec<String>>,
    shows_all: bool,
    is_cut: bool,
}

/// The report as text. Unless `shows_all`, long lists are cut short.
pub fn of(sandbox: &Sandbox, report: &Report, next: &[Next], shows_all: bool) -> String {
    let mut page = Page { rows: Vec::new(), shows_all, is_cut: report.earlier_runs > 0 };
    page.runs(report);
    page.protected(&report.protected);
    match &report.activity {
        Some(activity) => {
            page.files(activity, report.is_under_review);
            page.commits(activity);
        }
        None => page.section("FILES", ["not recorded".into()]),
    }
    page.network(report);
    let shown = page.room(report.questions.len(), NAMES);
    page.section("ASKS FOR", report.questions.iter().take(shown).map(ToString::to_string));
    page.credentials(report);
    page.guest_requests(report);
    let mut next: Vec<_> =
        next.iter().map(|next| vec![next.command.clone(), next.purpose.into()]).collect();
    if page.is_cut && !shows_all {
        next.push(vec![format!("brig report {} --all", sandbox.reference), "see all of it".into()]);
    }
    page.section("NEXT", aligned(&next));
    let reference = sandbox.session.reference();
    let state = report.state.word();
    format!("{reference} is {state}\n{}", console::table(&page.rows, "  ", &[]))
}

impl Page {
    fn section(&mut self, heading: &str, lines: impl IntoIterator<Item = String>) {
        let headings = [heading].into_iter().chain(std::iter::repeat(""));
        self.rows.extend(headings.zip(lines).map(|(heading, line)| vec![heading.into(), line]));
    }

    /// How many of `count` items to show.
    fn room(&mut self, count: usize, limit: usize) -> usize {
        self.is_cut |= count > limit;
        if self.shows_all { count } else { count.min(limit) }
    }

    fn runs(&mut self, report: &Report) {
        let room = self.room(report.runs.len(), RUNS);
        // An agent's run is not pushed out by the shell commands that came after it.
        let mut runs: Vec<_> = report.runs.iter().collect();
        runs.sort_by_key(|run| (run.is_alive, run.start.is_held || run.start.is_agent, run.number));
        let mut shown = runs.split_off(runs.len() - room);
        shown.sort_by_key(|run| run.number);
        let row = |run: Summary| {
            let digest = run.plan.rsplit(':').next().unwrap_or_default();
            let began = console::local_time(run.began);
            let plan = format!("plan {digest:.12}");
            vec![
                run.run.to_string(),
                one_line(&run.command),
                began,
                run.length(),
                run.status(),
                plan,
            ]
        };
        let rows: Vec<_> = shown.into_iter().map(Summary::of).map(row).collect();
        let hidden = runs.len() + report.earlier_runs;
        let rest = match (hidden, rows.len()) {
            (0, 0) => Some("none".into()),
            (0, _) => None,
            (_, 0) => Some(format!("none in that time, and {hidden} before")),
            _ => Some(format!("and {hidden} more")),
        };
        self.section("RUNS", aligned(&rows).into_iter().chain(rest));
    }

    fn files(&mut self, activity: &Activity, is_pending: bool) {
        let files = &activity.files;
        let ignored = &activity.risky_ignored;
        let risky = files.iter().filter(|file| file.risk.is_some()).count();
        let room = self.room(files.len(), FILES);
        let parts = [
            Some(format!("{} {}", files.len(), if is_pending { "pending" } else { "changed" })),
            (risky > 0).then(|| format!("{risky} of them risky")),
            (activity.ignored > 0).then(|| format!("and {} that git ignores", activity.ignored)),
            (!ignored.is_empty()).then(|| format!("{} of those risky", ignored.len())),
            activity.may_lack_files.then(|| "but the record has gaps".into()),
        ];
        let ignored = ignored[..self.room(ignored.len(), 0)].iter().map(|file| (file, "ignored"));
        let rows = files[..room].iter().map(|file| (file, file.status)).chain(ignored);
        let rows = Vec::from_iter(rows.map(|(file, status)| self.file_row(file, status)));
        let summary = Vec::from_iter(parts.into_iter().flatten()).join(", ");
        self.section("FILES", [summary].into_iter().chain(aligned(&rows)));
    }

    fn protected(&mut self, files: &[ChangedFile]) {
        let shown = &files[..self.room(files.len(), FILES)];
        let rows = Vec::from_iter(shown.iter().map(|file| self.file_row(file, file.status)));
        let summary =
            format!("{}, which only the sandbox has", counted(files.len(), "protected file"));
        self.section(
            "PENDING",
            (!files.is_empty()).then_some(summary).into_iter().chain(aligned(&rows)),
        );
    }

    fn file_row(&mut self, file: &ChangedFile, status: &str) -> Vec<String> {
        let risk = file.risk.map_or(String::new(), |risk| format!("  ! {}", describe(risk)));
        let path = quoted("", &file.path);
        let length = path.chars().count();
        let cut = length - self.room(length, PATH);
        let end: String = path.chars().skip(cut).collect();
        vec![status.into(), format!("{}{end}{risk}", if cut > 0 { "..." } else { "" })]
    }

    fn commits(&mut self, activity: &Activity) {
        let commits = &activity.commits;
        let room = self.room(activity.commits.len(), COMMITS);
        let lines = commits[..room]
            .iter()
            .map(|commit| format!("{:.8}  {:.SUBJECT$}", commit.id, one_line(&commit.subject)));
        let more = (commits.len() > room).then(|| format!("and {} more", commits.len() - room));
        let packed = activity
            .may_lack_commits
            .then(|| "any that it packed or fetched are not listed".into());
        self.section("COMMITS", lines.chain(more).chain(packed));
    }

    fn network(&mut self, Report { traffic, lookups, .. }: &Report) {
        let names = |is_wanted: fn(&Traffic) -> bool| {
            traffic
                .iter()
                .filter(|entry| is_wanted(entry))
                .map(|entry| entry.destination.to_string())
                .collect()
        };
        for (heading, names) in [
            ("LOOKED UP", lookups.clone()),
            (
                "CONNECTED",
                names(|entry| entry.allowed && entry.destination.protocol != Transport::Dns),
            ),
            ("REFUSED", names(|entry| !entry.allowed)),
        ] {
            let lines = self.names(names);
            self.section(heading, lines);
        }
        self.section(
            "NETWORK",
            (traffic.is_empty() && lookups.is_empty()).then(|| "not used".into()),
        );
    }

    fn credentials(&mut self, report: &Report) {
        let mut lines = Vec::new();
        for (name, credential) in &report.credentials {
            let hosts = self.names(credential.hosts.keys().cloned().collect());
            lines.extend(hosts.into_iter().map(|hosts| format!("{name} for {hosts}")));
            lines.extend(self.requests(name, &credential.requests));
        }
        let exposed = report.credentials.iter().filter(|(_, credential)| credential.is_exposed);
        let exposed = self.names(exposed.map(|(name, _)| name.clone()).collect());
        lines.extend(
            exposed.into_iter().map(|names| format!("the guest had {names}, so any use is unseen")),
        );
        lines.extend(lines.is_empty().then(|| "none used".into()));
        self.section("CREDENTIALS", lines);
    }

    fn guest_requests(&mut self, report: &Report) {
        for (heading, kind, done) in [
            ("LINKS", Kind::Link, "opened"),
            ("SIGNATURES", Kind::Signature, "signed"),
            ("IMAGES", Kind::Image, "given"),
        ] {
            let all = report
                .requests
                .iter()
                .map(|(_, request)| request)
                .filter(|request| request.kind == kind);
            let mut lines =
                Vec::from_iter(all.map(|Handled { subject, refusal, .. }| match refusal {
                    None => one_line(&format!("{done} {subject:.PATH$}")),
                    Some(why) => {
                        one_line(&format!("refused {subject:.PATH$}: {why}").replacen(" :", ":", 1))
                    }
                }));
            let count = lines.len();
            let room = self.room(lines.len(), REQUESTS);
            lines.drain(..count - room);
            self.section(
                heading,
                lines
                    .into_iter()
                    .chain((count > room).then(|| format!("and {} before", count - room))),
            );
        }
    }

    /// Lists the proxied requests that carried the credential `name`. Equal requests share a line. Those that were
    /// refused come first, then those that could write.
    fn requests(&mut self, name: &str, requests: &[(Timestamp, ProxiedRequest)]) -> Vec<String> {
        let mut counts = BTreeMap::<_, usize>::new();
        for (_, ProxiedRequest { method, host, path, status, is_refused, .. }) in requests {
            let outcome = match status {
                _ if *is_refused => format!("refused {name}"),
                Some(status) => status.to_string(),
                None => "no answer".into(),
            };
            let line = one_line(&format!("  {method} {host}{path:.PATH$}: {outcome}"));
            *counts.entry((!is_refused, method == "GET", line)).or_default() += 1;
        }
        let count = counts.len();
        let room = self.room(counts.len(), REQUESTS);
        let lines = counts.into_iter().take(room).map(|((.., line), times)| match times {
            1 => line,
            _ => format!("{line}, {times} times"),
        });
        lines.chain((count > room).then(|| format!("  and {} more", count - room))).collect()
    }

    /// Lists the first few names on one line or, under `--all`, each name on a line of its own.
    fn names(&mut self, names: BTreeSet<String>) -> Vec<String> {
        let count = names.len();
        let room = self.room(names.len(), NAMES);
        let shown: Vec<_> = names.iter().take(room).map(|name| one_line(name)).collect();
        match count - room {
            _ if self.shows_all || count == 0 => shown,
            0 => vec![shown.join(", ")],
            more => vec![format!("{}, and {}", shown.join(", "), counted(more, "other"))],
        }
    }
}

fn aligned(rows: &[Vec<String>]) -> Vec<String> {
    console::table(rows, "  ", &[]).lines().map(String::from).collect()
}

/// Makes a guest's text printable and keeps it on one line, so that it cannot forge a row of the report.
fn one_line(text: &str) -> String {
    printable(text).replace(['\n', '\t'], " ")
}

fn describe(risk: Risk) -> &'static str {
    match risk {
        Risk::Hook => "git hook",
        Risk::GitSetting => "git setting",
        Risk::OutsideLink => "link out of the project",
        Risk::ToolSetting => "editor or agent setting",
        Risk::Ci => "CI",
        Risk::BuildScript => "build or install script",
        Risk::Executable => "new executable",
    }
}
