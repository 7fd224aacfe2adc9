//! `brig policy`.

mod allow;

use std::collections::{BTreeMap, BTreeSet};

use brig_base::json::API_VERSION;
use brig_base::{Context, Failure, Notice, Result, ResultExt, files};
use brig_config::document::{Document, DocumentDirectory, DocumentFile, reads_as_text};
use brig_config::policy::{self, Attachments, Policy, Rule};
use brig_config::profile::{Catalog, Kind, Profile};
use brig_config::reference::slug;
use brig_plan::target;
use brig_sandbox::live;
use brig_sandbox::projects;

pub use self::allow::allow;
use crate::console::Spinner;
use crate::grammar::{Line, flags};
use crate::{console, editor};

const ENFORCEMENT: &str =
    "note: builtin, nerdctl and hull's hvi enforce policies; on others a run exits 7";

pub fn ls(context: &Context, _: &Line) -> Result<u8> {
    let policies = policy::load(context);
    let binders = binders(context).unwrap_or_else(|failure| {
        context.warn(failure.notice);
        BTreeMap::new()
    });
    let names: BTreeSet<_> =
        policies.files.iter().map(|file| &file.value.name).chain(binders.keys()).collect();
    if names.is_empty() {
        let directory = context.dirs.policies.display();
        console::print(format!(
            "no policies in {directory}\n`brig policy create <name>` writes one"
        ))?;
    }
    for name in names {
        let bound = binders.get(name).map(|binders| binders.join(", "));
        console::print(match policies.get(name) {
            Some(file) => {
                let heading =
                    format!("{name:15} {}", file.value.desc.as_deref().unwrap_or_default());
                let bound =
                    bound.map(|bound| format!("\n{:16}bound to: {bound}", "")).unwrap_or_default();
                heading.trim_end().to_owned() + &bound
            }
            None => format!("{name} (not loaded; bound to {})", bound.unwrap_or_default()),
        })?;
    }
    Ok(0)
}

pub fn create(context: &Context, line: &Line) -> Result<u8> {
    let name = line.operand(0);
    Policy::check_name(name).map_err(Failure::general)?;
    if !reads_as_text(name) {
        return Err(Failure::general(format!("YAML reads {name} as a number or a boolean"))
            .action("choose another name"));
    }
    let policies = policy::load(context);
    let path = context.dirs.policies.join(format!("{name}.yaml"));
    let check_free =
        |name: &str| match policies.paths(name).into_iter().find(|other| *other != path) {
            Some(other) => Err(declared_in(name, other)),
            None => Ok(()),
        };
    check_free(name)?;
    if path.symlink_metadata().is_ok() && !line.has(&flags::FORCE) {
        return Err(Failure::general(format!("{} exists", path.display()))
            .action("pass --force to overwrite it"));
    }
    if let Some(reference) = line.value(&flags::FROM_SANDBOX) {
        files::replace(&path, allow::learn(context, name, reference)?.as_bytes(), 0o644)?;
        let next = format!(
            "trim it with `brig policy edit {name}`, then bind it with `brig policy attach`"
        );
        context
            .warn(Notice::new(format!("{name} allows all that {reference} reached")).action(next));
    } else {
        editor::edit(context, &path, starter(name).as_bytes(), |edited: &Policy| {
            check_free(&edited.name).map(|()| warn_of_dead_rules(context, edited))
        })?;
    }
    console::print(format!("{} created", path.display()))?;
    live::after_policy(context, name, &Spinner).map(console::errors)
}

fn warn_of_dead_rules(context: &Context, policy: &Policy) {
    let rules = policy.egress.allow.iter().chain(&policy.egress.deny);
    rules
        .filter_map(Rule::why_never_matches)
        .for_each(|why_never_matches| context.warn(Notice::new(why_never_matches)));
}

fn starter(name: &str) -> String {
    format!(
        "apiVersion: {API_VERSION}\n\
         name: {name}\n\
         desc: \"\"\n\
         egress:\n  \
           # A deny rule wins over an allow rule, and that over the default.\n  \
           default: deny\n  \
           allow:\n    \
             # - host: api.example.com\n    \
             # - host: \"*.example.com\"\n    \
             # - cidr: 192.0.2.0/24\n  \
           deny:\n"
    )
}

fn declared_in(name: &str, path: &std::path::Path) -> Failure {
    Failure::general(format!("{} already declares the policy {name}", path.display()))
        .action(format!("`brig policy edit {name}` opens it"))
}

pub fn edit(context: &Context, line: &Line) -> Result<u8> {
    let policies = policy::load(context);
    let name = line.operand(0);
    let path = policies.path_to_edit(name).ok_or_else(|| unknown(&policies, name))?;
    let document = Document::read(path).or_cannot(format_args!("read {}", path.display()))?;
    editor::edit(context, path, &document.bytes, |edited: &Policy| {
        warn_of_dead_rules(context, edited);
        match policies.get(&edited.name) {
            _ if edited.name == name => Ok(()),
            Some(other) => Err(declared_in(&edited.name, &other.path)),
            None => check_unbound(context, line, name),
        }
    })?;
    console::print(format!("{} updated", path.display()))?;
    live::after_policy(context, name, &Spinner).map(console::errors)
}

pub fn show(context: &Context, line: &Line) -> Result<u8> {
    let policies = policy::load(context);
    let policy = &find(&policies, line.operand(0))?.value;
    if line.has(&flags::JSON) {
        return console::print_document(policy).map(|()| 0);
    }
    let mut sorted = serde_json::to_value(policy).or_cannot("print the policy")?;
    sorted.sort_all_objects();
    console::print(serde_saphyr::to_string(&sorted).or_cannot("print the policy")?).map(|()| 0)
}

pub fn rm(context: &Context, line: &Line) -> Result<u8> {
    let policies = policy::load(context);
    let name = line.operand(0);
    let path = &find(&policies, name)?.path;
    check_unbound(context, line, name)?;
    std::fs::remove_file(path).or_cannot(format_args!("remove {}", path.display()))?;
    console::print(format!("removed {}", path.display()))?;
    live::after_policy(context, name, &Spinner).map(console::errors)
}

/// The agent and label that the operand at `position` names: as a ref, or with `-n`.
fn subject(
    context: &Context,
    catalog: &Catalog,
    line: &Line,
    position: usize,
) -> Result<(String, Option<String>)> {
    let typed = line.operand(position);
    let label = line.value(&flags::LABEL);
    if typed != "."
        && !typed.contains('@')
        && (!typed.starts_with(target::PREFIX) || catalog.has(typed))
    {
        return Ok((typed.into(), label.map(Into::into)));
    }
    let session = projects::find_session(context, catalog, typed, label, None)?;
    if session.profile().is_from_repository() {
        return Err(Failure::general(format!(
            "{typed} has a profile of its Brigfile's, which takes no attachment"
        ))
        .action("name the policy in that file, or use a `builtin:` profile there"));
    }
    Ok((session.agent.profile.name, session.slug))
}

pub fn attach(context: &Context, line: &Line) -> Result<u8> {
    let catalog = Catalog::load(context);
    let name = line.operand(0);
    find(&policy::load(context), name)?;
    let (agent, label) = subject(context, &catalog, line, 1)?;
    let profile = catalog.find(&agent)?.profile;
    let label = label.as_deref();
    check_bindable(&profile)?;
    if profile.policy.iter().any(|inline| inline == name) {
        return Err(Failure::general(format!("the profile {} binds {name} already", profile.name)));
    }
    if let Some(label) = label {
        if slug(label) != label {
            return Err(Failure::general(format!("{label:?} is not a session's label"))
                .action(format!("try -n {}", slug(label))));
        } else if let Some(owner) = catalog.reserved_by(label) {
            return Err(Failure::general(format!("the label {label} is reserved by {owner}")));
        }
    }
    Attachments::update(context, &profile.name, label, |names| {
        names.extend((!names.iter().any(|bound| bound == name)).then(|| name.to_owned()));
    })?;
    console::print(format!("attached {name} to {}", scope(&profile.name, label)))?;
    context.warn(Notice::new(ENFORCEMENT));
    live::after_attachment(context, &profile.name, label, &Spinner).map(console::errors)
}

/// `brig policy detach`. It accepts unknown names, since an attachment may outlive its policy or its agent.
pub fn detach(context: &Context, line: &Line) -> Result<u8> {
    let catalog = Catalog::load(context);
    let name = line.operand(0);
    let (typed, label) = subject(context, &catalog, line, 1)?;
    let agent = catalog.find(&typed);
    let profile = catalog.canonical(&typed);
    let label = label.as_deref();
    if label.is_none()
        && agent
            .as_ref()
            .is_ok_and(|agent| agent.profile.policy.iter().any(|inline| inline == name))
    {
        return Err(Failure::general(format!("the profile {profile} binds {name} itself"))
            .action(format!("remove it from `policy:` with `brig agent edit {profile}`")));
    }
    if !Attachments::update(context, profile, label, |names| names.retain(|bound| bound != name))? {
        agent?;
        let failure =
            Failure::general(format!("{name} is not attached to {}", scope(profile, label)));
        return Err(failure.action("`brig policy ls` shows what binds each policy"));
    }
    console::print(format!("detached {name} from {}", scope(profile, label)))?;
    live::after_attachment(context, profile, label, &Spinner).map(console::errors)
}

pub fn check(context: &Context, line: &Line) -> Result<u8> {
    let catalog = Catalog::load(context);
    let found = projects::find_session(context, &catalog, line.operand(0), None, None);
    if let Some(session) = found.ok().filter(|session| session.target.is_some()) {
        let names = session.policies(context)?.1.policies;
        let none = names.is_empty().then(|| format!("no policy applies to {}", session.sandbox));
        return console::print(none.unwrap_or(names.join("\n"))).map(|()| 0);
    }
    let (agent, label) = subject(context, &catalog, line, 0)?;
    let profile = catalog.find(&agent)?.profile;
    let attachments = Attachments::load(context)?;
    let label = label.as_deref().map(slug);
    let keys = attachments.sessions.get(&profile.name).into_iter().flat_map(BTreeMap::keys);
    for key in keys.filter(|key| Some(slug(key)) == label && slug(key) != **key) {
        let notice = Notice::new(format!(
            "the policies attached under {key:?} bind nothing: that is not a label"
        ));
        context.warn(notice.action(format!("attach them with -n {}", slug(key))));
    }
    let policies = policy::load(context);
    let names = attachments.bound(&profile, label.as_deref());
    if names.is_empty() {
        console::print(format!("no policy applies to {}", profile.name))?;
    }
    for name in &names {
        console::print(format!(
            "{name}{}",
            if policies.get(name).is_some() { "" } else { " (not loaded)" }
        ))?;
    }
    if !names.is_empty() {
        context.warn(Notice::new(ENFORCEMENT));
    }
    check_bindable(&profile)?;
    names
        .iter()
        .find(|name| policies.get(name).is_none())
        .map_or(Ok(0), |name| Err(policy::not_loaded(name, &profile)))
}

fn scope(profile: &str, label: Option<&str>) -> String {
    label.map_or_else(|| profile.to_owned(), |label| format!("{profile} -n {label}"))
}

fn check_bindable(profile: &Profile) -> Result<()> {
    match profile.kind() {
        Kind::Gui => Err(Failure::general(format!(
            "{} is a gui profile, which takes no policy",
            profile.name
        ))),
        _ => Ok(()),
    }
}

fn binders(context: &Context) -> Result<BTreeMap<String, Vec<String>>> {
    let agents = Catalog::load(context).agents();
    Ok(Attachments::load(context)?.binders(agents.iter().map(|agent| &agent.profile)))
}

fn check_unbound(context: &Context, line: &Line, name: &str) -> Result<()> {
    if line.has(&flags::EVEN_IF_BOUND) {
        return Ok(());
    }
    binders(context)?.get(name).map_or(Ok(()), |binders| {
        Err(Failure::general(format!(
            "{name} is bound to {}, whose runs would then fail",
            binders.join(", ")
        ))
        .action("detach it first, or pass --force"))
    })
}

fn find<'a>(
    policies: &'a DocumentDirectory<Policy>,
    name: &str,
) -> Result<&'a DocumentFile<Policy>> {
    policies.get(name).ok_or_else(|| unknown(policies, name))
}

fn unknown(policies: &DocumentDirectory<Policy>, name: &str) -> Failure {
    let failure =
        Failure::general(format!("unknown policy {name:?} (`brig policy ls` lists them)"));
    failure.suggest(name, policies.files.iter().map(|file| file.value.name.as_str()))
}
