//! What a sandbox's first run asks its user, and what a new project session tells them.

use std::collections::{BTreeSet, VecDeque};
use std::path::Path;

use brig_base::failure::Reason;
use brig_base::paths::real_prefix;
use brig_base::progress::Progress;
use brig_base::{Context, Failure, Notice, Result, gitignore};
use brig_config::brigfile::worktree;
use brig_config::settings::{Overruled, Source};
use brig_plan::Plan;
use brig_plan::capabilities::Capabilities;
use brig_plan::request::Request;
use brig_plan::session::Session;
use brig_review::patch::quoted;
use brig_screen::input::DETACH_KEYS;
use brig_state::record::Record;

use crate::resolve::Resolved;
use crate::{accounts, offers, projects};

/// How far below a directory repositories are looked for, and in how many directories.
const MAX_DEPTH: usize = 3;
const MAX_VISITED: usize = 2000;
const MAX_NAMED: usize = 10;
/// The extensions of `.env` files that are only templates, and so hold no real values.
const TEMPLATES: [&str; 4] = ["example", "sample", "template", "dist"];

/// Asks before a sandbox first gets the user's home, or a directory of many projects.
pub fn confirm_project(
    context: &Context,
    resolved: &Resolved,
    progress: &dyn Progress,
) -> Result<()> {
    let plan = &resolved.plan;
    let before = resolved.record.as_ref();
    let home = real_prefix(&context.dirs.home);
    let is_session = plan.record.project_root.is_some();
    let project = plan
        .project
        .as_ref()
        .map(|project| &project.host)
        .filter(|path| before.and_then(Record::project_path) != Some(path));
    let named_home =
        Some(&plan.home.host).filter(|path| before.map(|before| &before.home) != Some(path));
    let action = format!(
        "change to a project's directory, or name one: brig {} ./project",
        plan.profile.name
    );
    let (text, needs_answer) =
        match project.into_iter().chain(named_home).find(|path| home.starts_with(path)) {
            Some(path) => (format!("{} holds all of your home", path.display()), is_session),
            None => match project
                .filter(|_| is_session && plan.target.is_none())
                .filter(|path| holds_repositories(path))
            {
                Some(path) => {
                    (format!("{} is no repository, but holds some", path.display()), false)
                }
                None => return Ok(()),
            },
        };
    match progress.confirm(&format!("{text}. Let the sandbox read and change all of it?")) {
        Some(true) => Ok(()),
        Some(false) => {
            Err(Failure::general("nothing was started").because(Reason::Declined).action(action))
        }
        None if needs_answer => {
            Err(Failure::general(format!("{text}, and there is no terminal to ask on"))
                .because(Reason::NeedsAnswer)
                .action(action))
        }
        None => {
            is_session.then(|| {
                context.warn(Notice::new(format!("{text}, and the sandbox can change them all")))
            });
            Ok(())
        }
    }
}

/// Registers the project, makes the offers that are due, and returns the plan with the user's answers in it.
pub fn with_answers(
    context: &Context,
    session: &Session,
    request: &Request,
    mut resolved: Resolved,
    progress: &dyn Progress,
) -> Result<Resolved> {
    let mut answered = request.clone();
    if let Some(lines) = offer_to_hide(context, &resolved, progress) {
        answered.settings.hide.get_or_insert_default().extend(lines);
    }
    let project_id = projects::register(context, resolved.selection.runtime()?, &resolved.plan)?;
    resolved.plan.record.project_id.clone_from(&project_id);
    let plan = &resolved.plan;
    let mut has_stored = accounts::confirm(context, plan, progress)?;
    if resolved.record.is_none() && plan.record.project_root.is_some() {
        has_stored |= offers::github_login(context, &resolved, progress)?;
        let names = offers::direnv(context, plan, progress);
        answered.env.extend(names.into_iter().flatten().map(|name| (name, None)));
    }
    if has_stored || answered != *request {
        resolved = Resolved::new(context, session, &answered)?;
        resolved.plan.record.project_id = project_id;
    }
    Ok(resolved)
}

/// Whether `top` is in no repository itself, but has one not far below it.
fn holds_repositories(top: &Path) -> bool {
    let mut waiting = VecDeque::from_iter(worktree(top).is_none().then(|| (top.to_owned(), 0)));
    for _ in 0..MAX_VISITED {
        let Some((directory, depth)) = waiting.pop_front() else { break };
        if directory.join(".git").exists() {
            return true;
        }
        let entries =
            directory.read_dir().into_iter().flatten().flatten().filter(|_| depth < MAX_DEPTH);
        let below = entries.filter(|entry| {
            entry.file_type().is_ok_and(|kind| kind.is_dir())
                && !entry.file_name().as_encoded_bytes().starts_with(b".")
        });
        waiting.extend(below.map(|entry| (entry.path(), depth + 1)));
    }
    false
}

/// Warns of the `.env` files that git ignores and a new sandbox could read, and offers to hide them. Returns
/// the patterns for `--hide` if the user accepts.
fn offer_to_hide(
    context: &Context,
    resolved: &Resolved,
    progress: &dyn Progress,
) -> Option<Vec<String>> {
    let plan = &resolved.plan;
    let is_first =
        resolved.record.as_ref().is_none_or(|before| before.project != plan.record.project);
    let project = plan.project.as_ref().filter(|_| {
        is_first && plan.can_protect && plan.record.settings.hide != Some(Vec::new())
    })?;
    let hidden = gitignore::matcher(&plan.settings.hide).ok()?;
    let mut found =
        brig_review::ignored_files(context, &project.host, &[".env", ".env.*", "*.env"]);
    found.retain(|path| {
        let is_template =
            path.extension().is_some_and(|end| TEMPLATES.iter().any(|template| end == *template));
        !is_template && !hidden.matched_path_or_any_parents(path, false).is_ignore()
    });
    let lines = Vec::from_iter(
        found.iter().filter_map(|path| Some(format!("/{}", gitignore::escape(path.to_str()?)))),
    );
    let names =
        Vec::from_iter(found.iter().take(MAX_NAMED).map(|path| quoted("", path))).join(", ");
    let text = format!(
        "the sandbox could read {names}{}, which git ignores",
        if found.len() > MAX_NAMED { " and more" } else { "" }
    );
    let first = shlex::try_quote(lines.first()?).unwrap_or_default();
    // A target's user is not asked, since hiding files would change the plan that they approved.
    match plan
        .target
        .is_none()
        .then(|| {
            progress
                .confirm(&format!("{text}. Hide {}?", if found.len() == 1 { "it" } else { "them" }))
        })
        .flatten()
    {
        Some(true) => return Some(lines),
        Some(false) => {}
        None => context.warn(Notice::new(text).action(format!(
            "to hide one: brig run -d --hide {first} {}",
            plan.record.reference()
        ))),
    }
    None
}

/// A notice of the settings that the user or the project asked for, and that an administrator's restriction
/// has overruled.
pub fn restrictions(context: &Context, plan: &Plan) -> Option<Notice> {
    let is_chosen = |source: &Source| {
        !matches!(
            source,
            Source::Default | Source::SystemConfig | Source::BuiltInProfile | Source::Purpose
        )
    };
    let mut overruled = plan.overruled.iter().filter(|each| is_chosen(&each.source)).peekable();
    overruled.peek()?;
    let notice =
        Notice::new(format!("{} restricts this sandbox", context.dirs.system_config.display()));
    Some(overruled.fold(notice, |notice, Overruled { key, source, limit }| {
        notice.note(format!("`{key}: {limit}` takes the place of the value from: {source}"))
    }))
}

/// The notice that tells the user what a new project session shares and does. `None` for any other session.
pub fn summary(plan: &Plan, capabilities: &Capabilities) -> Option<Notice> {
    let root = plan.record.project_root.as_ref()?;
    let reference = plan.record.reference();
    let mut notice = Notice::new(format!("{reference} is a new session for {}", root.display()));
    let place = plan
        .project
        .as_ref()
        .filter(|_| !plan.settings.same_path)
        .map_or("the same path", |project| &project.guest);
    notice = notice.note(format!("it has that project, at {place}"));
    let toolchains: BTreeSet<_> = plan
        .host_tools
        .iter()
        .flat_map(|tools| &tools.shares)
        .map(|share| &*share.toolchain)
        .collect();
    let tools: Vec<_> = plan.has_host_usr.then_some("/usr").into_iter().chain(toolchains).collect();
    if !tools.is_empty() {
        notice = notice
            .note(format!("it uses this machine's {}, and cannot change them", tools.join(", ")));
    }
    if plan.host_config.is_some() {
        notice = notice.note(format!(
            "it gets copies of your settings for {} and git, less logins",
            plan.profile.name
        ));
    }
    if plan.protects_files() {
        notice =
            notice.note("its edits are live, but hooks and tools' settings wait for `brig apply`");
    }
    if plan.settings.proxy_secrets {
        notice =
            notice.note("it gets placeholders for your credentials, which stay on this machine");
    }
    for server in plan.provider.servers.iter().filter(|server| server.is_chosen) {
        notice = notice.note(format!(
            "it talks to {} at {}, as the agent does here",
            server.name,
            server.url.authority()
        ));
    }
    if let Some(signer) = &plan.sign {
        notice = notice.note(format!("this machine signs its commits, as {}", signer.email));
    }
    if capabilities.additions {
        notice = notice
            .note(format!("the agent goes on if this terminal closes; {DETACH_KEYS} detaches"));
    } else {
        notice = notice.note(format!(
            "{} has no --same-path, --host-tools or --host-config, so it starts without them",
            capabilities.subject
        ));
    }
    Some(notice.action(format!("`brig plan {reference}` lists all that it shares")))
}
