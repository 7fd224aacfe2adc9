//! What brig says of dependency directories at the end of a run.

use std::ffi::OsStr;
use std::path::Path;
use std::time::SystemTime;

use brig_base::{Context, Notice};
use brig_review::patch::quoted;
use brig_sandbox::Sandbox;

const MAX_NAMED: usize = 5;

/// Quotes a path as a shell word. The guest chose the path, and the user will paste it into a shell.
fn for_shell(path: &Path) -> String {
    let path = path.to_string_lossy();
    let word = if path.starts_with('-') { format!("./{path}") } else { path.into() };
    shlex::try_quote(&word).unwrap_or_default().into()
}

fn named<'a>(paths: impl ExactSizeIterator<Item = &'a OsStr>) -> String {
    let more = paths.len().saturating_sub(MAX_NAMED);
    let names =
        Vec::from_iter(paths.take(MAX_NAMED).map(|path| quoted("", path.as_ref()))).join(", ");
    if more == 0 { names } else { format!("{names} and {more} more") }
}

/// Warns of what has happened to the sandbox's dependency directories and lock files, for a run that started at
/// `began`.
pub fn tell(context: &Context, sandbox: &Sandbox, began: SystemTime) {
    let news = sandbox.dependency_news(began);
    let reference = &sandbox.reference;
    let Some(project) = sandbox.record.as_ref().and_then(|record| record.project.as_ref()) else {
        return;
    };
    for (path, cause) in &news.failures {
        let notice = Notice::new(format!("{}: {cause}", quoted("", path.as_ref())));
        context.warn(notice.action(format!(
            "`brig discard {reference} {}` gives it yours again",
            for_shell(path.as_ref())
        )));
    }
    if !news.not_exported.is_empty() {
        let text = format!(
            "git tracks {} now, but it could not be moved out of {reference}",
            named(news.not_exported.iter().map(|path| &**path))
        );
        context.warn(Notice::new(text).action(format!(
            "`brig logs {reference}` says why; `git restore` gives you what was staged"
        )));
    }
    if !news.diverged.is_empty() {
        let paths = || news.diverged.iter().map(|path| &**path);
        let words = Vec::from_iter(paths().map(|path| for_shell(path.as_ref()))).join(" ");
        let text = format!(
            "you have changed {}, but so has {reference}, which keeps its own",
            named(paths())
        );
        context.warn(
            Notice::new(text).action(format!("to give it yours: brig discard {reference} {words}")),
        );
    }
    if !news.lock_files.is_empty() {
        let when = if sandbox.is_under_review().unwrap_or(false) {
            format!("after `brig apply {reference}`")
        } else {
            "here".into()
        };
        let changed = named(news.lock_files.iter().map(|(path, _)| &**path));
        let notice = Notice::new(format!(
            "{reference} has changed {changed}, and what it installs stays in the sandbox"
        ));
        context.warn(news.lock_files.iter().take(MAX_NAMED).fold(
            notice,
            |notice, (path, command)| {
                let directory = project
                    .join(path)
                    .with_file_name("")
                    .components()
                    .collect::<std::path::PathBuf>();
                let nearby = directory.strip_prefix(&context.cwd).unwrap_or(&directory);
                let change = if directory == context.cwd {
                    String::new()
                } else {
                    format!("cd {} && ", for_shell(nearby))
                };
                notice.action(format!("to install it {when}: {change}{command}"))
            },
        ));
    }
}
