//! Learns which package servers the user's tools use by default, and where those keep their downloads.
//!
//! A tool is run in `/` with few variables, so that nothing of a project's has a say. Both lessons are kept for the
//! machine.

use std::ffi::OsString;
use std::path::Path;
use std::process::Command;
use std::thread;
use std::time::{Duration, Instant, UNIX_EPOCH};

use brig_base::progress::Progress;
use brig_base::{Context, ResultExt, tool};
use brig_config::package_servers::{DefaultCommand, TOOLS};
use brig_plan::Plan;
use brig_plan::package_servers::{Learnt, Lesson, Server, command_key};
use brig_web::Web;
use url::Url;

use super::downloads;

/// The tools start all at once, so on a busy machine a JVM can take tens of seconds.
const TOOL_TIMEOUT: Duration = Duration::from_secs(60);
const DAY: u64 = 24 * 3600;
/// How long a lesson lasts, and how long one that failed does. A failure that cost no time is tried again soon.
const KEPT: u64 = 30 * DAY;
const AFTER_SLOW_FAILURE: u64 = DAY;
const AFTER_QUICK_FAILURE: u64 = 600;
const QUICK: Duration = Duration::from_millis(100);
/// The ends of the names of the variables by which version managers find a tool.
const OF_VERSION_MANAGERS: [&str; 5] = ["_HOME", "_DIR", "_ROOT", "_VERSION", "_TOOLCHAIN"];

type Task<'a> = (String, Box<dyn FnOnce() -> Vec<Url> + Send + 'a>);

/// Learns what is missing or stale, and brings the plan up to date with it.
#[tracing::instrument(name = "package servers", level = "debug", skip_all)]
pub fn learn(context: &Context, plan: &mut Plan, progress: &dyn Progress) {
    if !plan.asks() {
        return;
    }
    let quiet = &context.without_warnings();
    let commands = TOOLS.iter().flat_map(|tool| {
        tool.defaults.iter().enumerate().map(|(index, command)| (command_key(tool, index), command))
    });
    // A tool reads start-up files in the home, which a guest that has had the home could have written.
    let commands = commands.filter(|_| !context.guests_have_had(&context.dirs.home));
    let tasks = |is_due: &dyn Fn(&str) -> bool| {
        let due = commands.filter(|(key, _)| is_due(key));
        let task = |(key, command): (String, &'static DefaultCommand)| -> Option<Task<'_>> {
            let program = quiet.which(command.run.first()?)?;
            Some((key, Box::new(move || Vec::from_iter(default_server(quiet, &program, command)))))
        };
        due.filter_map(task).collect()
    };
    if update(&Learnt::defaults_file(context), tasks, progress) {
        plan.find_known_hosts(context);
    }

    let servers = &plan.package_servers.servers;
    // Where the user has servers of their own, the network may well block the default one.
    let is_used = |server: &&Server| {
        server.named_in.is_some()
            || servers
                .iter()
                .all(|other| other.protocol != server.protocol || other.named_in.is_none())
    };
    let web = std::sync::LazyLock::new(|| Web::new(quiet, []).or_log("make an HTTP client"));
    let web = &web;
    let tasks = |is_due: &dyn Fn(&str) -> bool| {
        let mut due = Vec::from_iter(
            servers
                .iter()
                .filter(is_used)
                .filter_map(|server| Some((&server.url, server.protocol?))),
        );
        due.retain(|(url, _)| is_due(url.as_str()));
        due.sort();
        due.dedup();
        let task = |(url, protocol): (&Url, _)| -> Task<'_> {
            let url = url.clone();
            (
                url.to_string(),
                Box::new(move || {
                    web.iter().flat_map(|web| downloads::hosts(web, &url, protocol)).collect()
                }),
            )
        };
        due.into_iter().map(task).collect()
    };
    if update(&Learnt::downloads_file(context), tasks, progress) {
        plan.find_known_hosts(context);
    }
}

/// Runs side by side the tasks for the lessons in `file` that are due, and stores what they find. Returns whether there
/// were any.
fn update<'a>(
    file: &Path,
    tasks: impl FnOnce(&dyn Fn(&str) -> bool) -> Vec<Task<'a>>,
    progress: &dyn Progress,
) -> bool {
    let now = UNIX_EPOCH.elapsed().unwrap_or_default().as_secs();
    let before = Learnt::load(file);
    let tasks = tasks(&|key| before.entries.get(key).is_none_or(|lesson| lesson.expires <= now));
    if tasks.is_empty() {
        return false;
    }
    progress.stage("finding your package servers");
    let run = |(key, task): Task<'a>| {
        let began = Instant::now();
        let mut urls = task();
        let kept = match (urls.is_empty(), began.elapsed() < QUICK) {
            (false, _) => KEPT,
            (true, true) => AFTER_QUICK_FAILURE,
            (true, false) => AFTER_SLOW_FAILURE,
        };
        // What was learnt before holds while the machine is offline.
        if let Some(old) = before.entries.get(&key).filter(|_| urls.is_empty()) {
            urls.clone_from(&old.urls);
        }
        (key, Lesson { urls, expires: now + kept })
    };
    let lessons = thread::scope(|scope| {
        let running = Vec::from_iter(tasks.into_iter().map(|task| scope.spawn(|| run(task))));
        Vec::from_iter(running.into_iter().filter_map(|thread| thread.join().ok()))
    });
    // The file is read again, since another command may have added to it meanwhile.
    let mut learnt = Learnt::load(file);
    learnt.entries.extend(lessons);
    learnt.save(file).or_log("keep what was learnt of the package servers");
    true
}

fn default_server(context: &Context, program: &Path, asked: &DefaultCommand) -> Option<Url> {
    let empty = tempfile::tempdir().or_log("make a directory")?;
    let finds_the_tool = |(name, value): &(OsString, OsString)| {
        OF_VERSION_MANAGERS.iter().any(|end| name.to_string_lossy().ends_with(end))
            && !context.guests_have_had(value.as_ref())
    };
    let mut command = Command::new(program);
    command.args(&asked.run[1..]).current_dir("/").env_clear();
    command.envs(context.variables().into_iter().filter(finds_the_tool));
    command.env("HOME", &context.dirs.home).env("PATH", context.safe_path());
    let directory = empty.path().to_string_lossy();
    command.envs(asked.env.iter().map(|(name, value)| (name, value.replace("$EMPTY", &directory))));
    let output = tool::output_within(&mut command, b"", TOOL_TIMEOUT)
        .or_log("ask a tool for its default server")?;
    [output.stdout, output.stderr]
        .iter()
        .find_map(|text| asked.server_in(&String::from_utf8_lossy(text)))
}
