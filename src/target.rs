//! The session that a run line names, and what the line asks of it.

use brig_plan::capabilities::Capabilities;
use brig_plan::credentials::Stored;
use brig_plan::image::Source;
use brig_plan::plan::Posture;
use brig_plan::profile::Catalog;
use brig_plan::record::Record;
use brig_plan::resolve::{Request, resolve};
use brig_plan::session::Session;
use brig_plan::{Context, Failure, Plan, Result, port};
use brig_secrets::Vault;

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
        let capabilities = ground.capabilities.clone().unwrap_or_default();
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
        Ok(Target { record, choice, capabilities, vault, plan })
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

fn host_ports(line: &Line) -> Result<Option<Vec<u16>>> {
    match line.values(&flags::HOST_PORT).collect::<Vec<_>>()[..] {
        [] => Ok(None),
        [word] if word.eq_ignore_ascii_case("none") => Ok(Some(Vec::new())),
        ref words => {
            let ports = words.iter().map(|word| port::number(word)).collect::<Result<_, _>>();
            ports.map(Some).map_err(|cause| Failure::usage(format!("--host-port: {cause}")))
        }
    }
}
