//! The session that a run line names, and what the line asks of it.

use brig_base::{Context, Failure, Notice, Result};
use brig_config::port;
use brig_config::posture::Posture;
use brig_config::profile::Catalog;
use brig_image::source::Source;
use brig_plan::Plan;
use brig_plan::capabilities::Capabilities;
use brig_plan::credentials::Stored;
use brig_plan::resolve::{Request, check_published, resolve};
use brig_plan::session::Session;
use brig_secrets::Vault;
use brig_state::record::Record;

use crate::grammar::{Flag, Line, flags};
use crate::runtimes::Choice;

pub fn session(context: &Context, line: &Line) -> Result<Session> {
    Session::find(
        context,
        &Catalog::load(context),
        line.operand(0),
        line.value(&flags::SESSION_NAME),
    )
}

pub struct Target<'a> {
    pub record: Option<Record>,
    pub choice: Choice<'a>,
    pub capabilities: Capabilities,
    pub is_running: bool,
    pub vault: Vault<'a>,
    pub plan: Plan,
}

impl<'a> Target<'a> {
    /// With the image, home and posture that the sandbox has, whatever the variables say now.
    pub fn as_recorded(context: &'a Context, session: &Session) -> Result<Target<'a>> {
        let record = session.record(context)?.unwrap_or_default();
        let request = Request {
            image: record.image,
            network: record.posture,
            proxy_secrets: record.proxy_secrets,
            recorded_home: true,
            ..Request::default()
        };
        Target::resolve(context, session, &request)
    }

    pub fn resolve(
        context: &'a Context,
        session: &Session,
        request: &Request,
    ) -> Result<Target<'a>> {
        let record = session.record(context)?;
        let named_home = context.value(&session.profile().name, "WORKSPACE").map(Into::into);
        for directory in [&request.project, &request.home, &named_home].into_iter().flatten() {
            context.lend(&context.expand_home(&directory.to_string_lossy()));
        }
        let choice = Choice::make(context, Some(session.profile()), record.as_ref())?;
        let ground = choice.ground(&session.sandbox)?;
        let (capabilities, is_running) =
            (ground.capabilities.clone().unwrap_or_default(), ground.is_running);
        let vault = Vault::new(context);
        let mut listed = |name: &str| match vault
            .store()
            .and_then(|store| store.map_or(Ok(false), |store| store.has(name)))
        {
            Ok(true) => Stored::Found(()),
            Ok(false) => Stored::Missing,
            Err(failure) => Stored::Unknown(failure.notice.text),
        };
        let has_host_usr = |image: &Source| {
            choice.runtime().is_ok_and(|runtime| runtime.has_host_usr(&session.sandbox, image))
        };
        let plan = resolve(
            context,
            session,
            record.as_ref(),
            request,
            ground,
            &mut listed,
            &has_host_usr,
        )?;
        Ok(Target { record, choice, capabilities, is_running, vault, plan })
    }
}

pub fn request(line: &Line) -> Result<Request> {
    let no_project = line.has(&flags::NO_PROJECT);
    if let (true, Some(project)) = (no_project, line.operands.get(1)) {
        return Err(Failure::usage(format!(
            "--no-project and the project {project:?} cannot both be given"
        )));
    }
    let publish = line.values(&flags::PUBLISH).map(str::parse).collect::<Result<_, _>>();
    Ok(Request {
        project: line.operands.get(1).map(Into::into),
        no_project,
        image: line.value(&flags::IMAGE).map(Into::into),
        home: line.value(&flags::HOME).map(Into::into),
        recorded_home: false,
        mem: positive(line, &flags::MEM)?,
        cpus: positive(line, &flags::CPUS)?,
        skills: line.has(&flags::SKILLS),
        network: posture(line)?,
        publish: publish.map_err(Failure::usage)?,
        host_ports: host_ports(line)?,
        proxy_secrets: either(line, &flags::PROXY_SECRETS, &flags::NO_PROXY_SECRETS)?,
        review: either(line, &flags::REVIEW, &flags::NO_REVIEW)?,
        hide: list(line, &flags::HIDE)?,
        mounts: list(line, &flags::MOUNT)?,
    })
}

fn positive(line: &Line, flag: &Flag) -> Result<Option<u32>> {
    let parse = |text: &str| {
        text.parse().ok().filter(|number| *number > 0).ok_or_else(|| {
            Failure::general(format!("{} takes a positive whole number, not {text:?}", flag.name))
                .action("if the flag is the agent's, put it after --")
        })
    };
    line.value(flag).map(parse).transpose()
}

fn posture(line: &Line) -> Result<Option<Posture>> {
    let named = line.value(&flags::NETWORK).map(str::parse).transpose();
    match named.map_err(|cause| Failure::usage(format!("--network: {cause}")))? {
        named if !line.has(&flags::OFFLINE) => Ok(named),
        None | Some(Posture::Offline) => Ok(Some(Posture::Offline)),
        Some(other) => {
            Err(Failure::usage(format!("--offline and --network {other} cannot both be given")))
        }
    }
}

fn either(line: &Line, on: &Flag, off: &Flag) -> Result<Option<bool>> {
    match (line.has(on), line.has(off)) {
        (true, true) => {
            Err(Failure::usage(format!("{} and {} cannot both be given", on.name, off.name)))
        }
        (is_on, is_off) => Ok((is_on || is_off).then_some(is_on)),
    }
}

/// Empty for `none`.
fn list(line: &Line, flag: &Flag) -> Result<Option<Vec<String>>> {
    let words: Vec<String> = line.values(flag).map(Into::into).collect();
    match (words.iter().any(|word| word.eq_ignore_ascii_case("none")), words.len()) {
        (_, 0) => Ok(None),
        (true, 1) => Ok(Some(Vec::new())),
        (true, _) => {
            Err(Failure::usage(format!("{} none cannot go with another value", flag.name)))
        }
        (false, _) => Ok(Some(words)),
    }
}

fn host_ports(line: &Line) -> Result<Option<Vec<u16>>> {
    let parse =
        |words: Vec<String>| words.iter().map(|word| port::number(word)).collect::<Result<_, _>>();
    list(line, &flags::HOST_PORT)?
        .map(parse)
        .transpose()
        .map_err(|cause| Failure::usage(format!("--host-port: {cause}")))
}

/// The session of a verb that boots nothing. A record that cannot be read stops a run, but must
/// not stand in the way of ending one.
pub fn existing<'a>(
    context: &'a Context,
    line: &Line,
    request: &Request,
) -> Result<(Session, Option<Record>, Choice<'a>)> {
    let session = session(context, line)?;
    let (record, choice) = owned(context, &session, request)?;
    Ok((session, record, choice))
}

pub fn owned<'a>(
    context: &'a Context,
    session: &Session,
    request: &Request,
) -> Result<(Option<Record>, Choice<'a>)> {
    let record = match session.record(context) {
        Ok(record) => {
            check_published(session.profile(), request, &record.clone().unwrap_or_default())?;
            record
        }
        Err(failure) => {
            context.warn(Notice::new(failure.notice.text));
            None
        }
    };
    if let Some(owner) =
        record.as_ref().map(Record::reference).filter(|r| *r != session.reference())
    {
        let failure = Failure::not_found(format!("no sandbox for {}", session.reference()));
        return Err(failure.note(format!("{} belongs to {owner}", session.sandbox)));
    }
    let choice = Choice::make(context, Some(session.profile()), record.as_ref())?;
    Ok((record, choice))
}

pub fn no_sandbox(reference: &str) -> Failure {
    Failure::not_found(format!("no sandbox for {reference}"))
        .action(format!("start it with `brig run {reference}`"))
}
