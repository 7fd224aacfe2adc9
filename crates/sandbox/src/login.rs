//! `brig login`: the agent's own login, in a throwaway sandbox whose proxy keeps the tokens.
//!
//! A new login is stored only from such a sandbox, since a guest that had seen a project could log in to an
//! attacker's account.

use brig_base::progress::Progress;
use brig_base::{Context, Failure, Notice, Result, ResultExt};
use brig_config::posture::Posture;
use brig_config::profile::{self, Catalog, Profile};
use brig_config::settings::{ConfigFiles, LOGIN_IDLE_STOP, Layer, Purpose};
use brig_plan::credentials::State;
use brig_plan::project_session::suits_host_image;
use brig_plan::request::{CommandOptions, Request};
use brig_plan::session::Session;
use brig_runtime::exec::Command;
use brig_secrets::login::Login;
use brig_secrets::{FILE_STORE_HINT, Vault, value};
use brig_state::record::Record;
use serde_json::Value;

use crate::attached;
use crate::requests::browser;
use crate::resolve::Resolved;
use crate::running::Running;
use crate::sandbox::{Sandbox, lock};

const LABEL: &str = "brig-login";
/// The settings that are ignored for a login, since they would give its sandbox another home or the user's credentials.
const SHARING_SETTINGS: [&str; 4] = ["WORKSPACE", "FORWARD_ENV", "GIT_CONFIG", "GIT_HOSTS"];

/// Returns the profile's `login` section, or fails with advice if it has none.
pub fn spec(profile: &Profile) -> Result<&profile::Login> {
    profile.login.as_ref().ok_or_else(|| {
        Failure::general(format!("the profile {} has no `login`", profile.name)).action(format!(
            "log in inside `brig {}`, or store its key with `brig secret create`",
            profile.name
        ))
    })
}

/// How the user wants to log in.
#[derive(Clone, Copy, Default)]
pub struct Options<'a> {
    pub image: Option<&'a str>,
    /// Whether to print the link or the device code, and open no browser.
    pub prints_link: bool,
    /// Whether to go straight to the company's single sign-on.
    pub uses_sso: bool,
}

/// Runs the agent's login command for the user, and returns its exit status.
pub type RunLogin<'a> = &'a dyn Fn(&Running, Command) -> Result<u8>;

/// Logs in, and stores the login. Returns its name in the store, and a failure for each running
/// sandbox that it did not reach.
pub fn log_in(
    context: &Context,
    agent: &str,
    options: Options<'_>,
    progress: &dyn Progress,
    run: RunLogin<'_>,
) -> Result<(String, Vec<Failure>)> {
    let (running, command) =
        start(&context.without_settings(&SHARING_SETTINGS), agent, options, progress)?;
    let stored = run(&running, command).and_then(|exit| match exit {
        0 => running.store_login(),
        _ => Err(Failure::general(format!(
            "the agent's login ended with {exit}, so nothing was stored"
        ))
        .action(format!(
            "if the browser is on another machine, run `brig login {agent} --no-browser`"
        ))),
    });
    running.leave(progress);
    let secret = stored?;
    crate::live::after_secret(context, &Vault::new(context), &secret, progress)
        .map(|unreached| (secret, unreached))
}

/// Boots the sandbox, and returns it with the agent's login command. [`Running::leave`] removes it.
fn start(
    context: &Context,
    agent: &str,
    options: Options<'_>,
    progress: &dyn Progress,
) -> Result<(Running, Command)> {
    let catalog = Catalog::load(context);
    let name = catalog.find(agent)?.profile.name;
    let mut session = Session::find(context, &catalog, &format!("{name}@{LABEL}"), None)?;
    let Options { image, prints_link, uses_sso } = options;
    let has_browser = !prints_link
        && ConfigFiles::load(context)?.restrictions.browser != Some(false)
        && browser::find(context).is_some();
    let login = spec(session.profile())?;
    let mut arguments = login.arguments(has_browser);
    if uses_sso {
        let lacking = || {
            Failure::usage(format!("{name} has no --sso"))
                .action("log in without it; its page offers single sign-on")
        };
        arguments.extend(login.sso_args.as_deref().and_then(shlex::split).ok_or_else(lacking)?);
    }
    Vault::new(context).required()?;
    remove_leftover(context, &session, progress)?;

    let profile = &mut session.agent.profile;
    profile.env.retain(|binding| binding.value.is_some());
    profile.secrets.clear();
    profile.files.clear();
    let is_on_host = context.value(&name, "IMAGE").is_none() && suits_host_image(context, profile);
    let command = Command::new(profile.binary.iter().chain(&arguments));
    let request = Request {
        no_project: true,
        purpose: Some(Purpose::Login),
        settings: Layer {
            image: image.or(is_on_host.then_some("host")).map(Into::into),
            browser: Some(has_browser),
            ..Layer::default()
        },
        command: CommandOptions { remove: true, logs_in: true, ..CommandOptions::default() },
        ..Request::default()
    };
    let running = crate::start(context, &session, &request, progress, &|_, _| {})?;
    match running.captured() {
        Ok(_) => Ok((running, Command { title: Some("login".into()), ..command })),
        Err(failure) => {
            running.leave(progress);
            Err(failure)
        }
    }
}

/// Removes the sandbox that a killed `brig login` has left. Fails if another login is under way.
fn remove_leftover(context: &Context, session: &Session, progress: &dyn Progress) -> Result<()> {
    let _lock = lock(context, &session.sandbox, progress)?;
    let is_ours = |record: &Record| {
        record.settings.idle_stop == Some(LOGIN_IDLE_STOP) && record.project.is_none()
    };
    if attached::is_any(context, &session.sandbox) {
        return Err(Failure::general("another `brig login` is under way for this agent")
            .action("finish it, or end it"));
    } else if session.record(context)?.as_ref().is_some_and(is_ours) {
        Sandbox::open(context, session.clone(), &Request::default())?.remove_unused(progress);
    }
    Ok(())
}

impl Running {
    /// Has the proxy keep the tokens of a new login from the guest, and returns those that it has got so far.
    fn captured(&self) -> Result<Option<brig_protocol::login::Tokens>> {
        let runtime = self.selection.runtime()?;
        runtime
            .logins()
            .ok_or_else(|| runtime.cannot("keep a login"))?
            .capture(&self.plan.sandbox, &self.plan.profile)
    }

    /// Stores what the login command has got, and returns its name in the store.
    fn store_login(&self) -> Result<String> {
        let profile = &self.plan.profile;
        let vault = Vault::new(&self.context);
        let spec = spec(profile)?;
        let tokens = self.captured()?.ok_or_else(|| {
            Failure::general(format!(
                "the agent got no tokens from {}, so nothing was stored",
                spec.token_url
            ))
            .action(format!(
                "if it has changed how it logs in, correct `login` in `brig agent edit {}`",
                profile.name
            ))
        })?;
        let path = profile.guest_path(&spec.file);
        let mut bytes = vec![0; value::MAX_SIZE];
        let reader = self.selection.runtime()?.spawn(&self.plan, Command::new(["cat", &path]))?;
        let mut room = &mut bytes[..];
        let read = reader.capture(&mut room, self.context.ready_timeout(&profile.name));
        read.or_cannot(format_args!("read the agent's {path}"))?;
        let size = value::MAX_SIZE - room.len();
        let file = serde_json::from_slice(&bytes[..size])
            .or_cannot(format_args!("read the agent's {path}"))?;
        let _lock = vault.lock()?;
        Login::new(&tokens, Value::Object(file))
            .write(vault.required()?, &spec.secret)
            .map(|()| spec.secret.clone())
    }
}

/// Deletes the stored login, and returns whether there was one.
pub fn delete(vault: &Vault, name: &str) -> Result<bool> {
    let _lock = vault.lock()?;
    let store = vault.required()?;
    Ok(store.has(name)? && store.delete(name).map(|()| true)?)
}

/// The stored secrets that the login takes the place of.
pub fn imported<'a>(vault: &Vault, profile: &'a Profile) -> Vec<&'a str> {
    let is_stored =
        |name: &&str| matches!(vault.store(), Ok(Some(store)) if store.has(name) == Ok(true));
    profile.replaced_by_login().filter(is_stored).collect()
}

/// Offers to log in before a project session's first run, if the agent would have no login and no key.
pub fn offer(
    context: &Context,
    session: &Session,
    request: &Request,
    progress: &dyn Progress,
    run: RunLogin<'_>,
) -> Result<()> {
    if is_wanted(context, session, request, progress)? {
        // The login does not use the run's own image, which may come from the project and could log in to an
        // attacker's account.
        let agent = session.profile().catalog_name();
        let options =
            Options { prints_link: request.settings.browser == Some(false), ..Options::default() };
        let (_, unreached) = log_in(context, agent, options, progress, run)?;
        unreached.into_iter().for_each(|failure| context.warn(failure.notice.essential()));
    }
    Ok(())
}

/// Whether to run `brig login` before a project session's first run. It asks, if the agent would
/// have no login and no key.
fn is_wanted(
    context: &Context,
    session: &Session,
    request: &Request,
    progress: &dyn Progress,
) -> Result<bool> {
    let profile = session.profile();
    let is_first = session.project.is_some() && session.record(context)?.is_none();
    let Some(spec) = profile.login.as_ref().filter(|_| is_first) else { return Ok(false) };
    let Resolved { plan, vault, capabilities, .. } = Resolved::new(context, session, request)?;
    let is_key = |name: &String| *name == spec.file || profile.proxies.contains_key(name);
    let mut given = plan
        .credentials
        .iter()
        .filter(|one| one.state == State::Resolved)
        .map(|one| &one.name)
        .chain(&plan.env);
    if plan.login.is_some()
        || plan.provider.needs_no_login
        || plan.refused.is_some()
        || plan.settings.network == Posture::Offline
        || !capabilities.additions
        || given.any(is_key)
    {
        return Ok(false);
    }
    let agent = profile.catalog_name();
    let text = format!("{agent} has no login in brig");
    let command = format!("brig login {agent}");
    let notice = match vault.store() {
        Ok(Some(_)) => match progress
            .confirm(&format!("{text}. Run `{command}` now, once for all sandboxes?"))
        {
            Some(is_yes) => return Ok(is_yes),
            None => Notice::new(text),
        },
        Ok(None) => Notice::new(format!("{text}, and this host has no keyring to keep one in"))
            .action(FILE_STORE_HINT),
        Err(failure) => Notice::new(text).note(failure.notice.text),
    };
    context.warn(notice.action(format!("`{command}` logs in once, for all sandboxes")));
    Ok(false)
}
