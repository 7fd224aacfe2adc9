//! `brig network`.

mod log;

use std::net::SocketAddrV4;

use brig_base::{Context, Failure, Result};
use brig_config::port::{self, Port, Protocol};
use brig_config::posture::Posture;
use brig_plan::session::Session;
use brig_runtime::Runtime;
use brig_state::record::{self, Record};
use serde::Serialize;

pub use self::log::{log, name_refusals};
use crate::console::{self, Spinner};
use crate::grammar::{Line, flags};
use crate::launch;
use crate::target::{self, Target};

pub fn ls(context: &Context, line: &Line) -> Result<u8> {
    let (session, _, choice) = target::existing(context, line, &Default::default())?;
    let ports = session.record(context)?.unwrap_or_default().ports;
    show(line, &session, choice.runtime().ok(), ports)
}

pub fn publish(context: &Context, line: &Line) -> Result<u8> {
    let new: Vec<Port> = line.operands[1..]
        .iter()
        .map(|text| text.parse())
        .collect::<Result<_, _>>()
        .map_err(Failure::usage)?;
    change(context, line, &new, |session, record| {
        if record.posture.or(session.profile().network) == Some(Posture::Offline) {
            let failure =
                Failure::general(format!("an offline sandbox cannot publish the port {}", new[0]));
            return Err(failure.action(format!(
                "first run `brig run -d {} --network isolated`",
                session.reference()
            )));
        }
        port::merge(&mut record.ports, &new).map_err(Failure::usage)?;
        let Target { mut plan, capabilities, .. } = Target::as_recorded(context, session)?;
        plan.ports.clone_from(&record.ports);
        capabilities.refusal(&plan).filter(|_| plan.runtime.available).map_or(Ok(()), Err)
    })
}

pub fn unpublish(context: &Context, line: &Line) -> Result<u8> {
    let named = &line.operands[1..];
    if named.is_empty() != line.has(&flags::ALL_PORTS) {
        return Err(Failure::usage("network unpublish takes host ports, or --all"));
    }
    change(context, line, &[], |session, record| {
        record.ports.retain(|_| !named.is_empty());
        named.iter().try_for_each(|text| {
            match port::withdraw(&mut record.ports, text).map_err(Failure::usage)? {
                true => Ok(()),
                false => Err(Failure::general(format!(
                    "{} publishes nothing on the host port {text}",
                    session.reference()
                ))
                .action(format!("`brig network ls {}` lists its ports", session.reference()))),
            }
        })
    })
}

fn change(
    context: &Context,
    line: &Line,
    new: &[Port],
    edit: impl FnOnce(&Session, &mut Record) -> Result<()>,
) -> Result<u8> {
    let (session, _, choice) = target::existing(context, line, &Default::default())?;
    let runtime = choice.runtime()?;
    let _lock = launch::lock(context, &session.sandbox, &Spinner)?;
    let mut record = session.record(context)?.unwrap_or_else(|| Record {
        version: record::VERSION,
        sandbox: session.sandbox.clone(),
        agent: session.profile().name.clone(),
        session: session.name.clone(),
        ..Record::default()
    });
    let before = record.ports.clone();
    edit(&session, &mut record)?;
    if record.ports != before {
        runtime.set_ports(&session.sandbox, &record.ports, new)?;
        record
            .save(context)
            .inspect_err(|_| drop(runtime.set_ports(&session.sandbox, &before, &[])))?;
    }
    show(line, &session, Some(runtime), record.ports)
}

fn show(
    line: &Line,
    session: &Session,
    runtime: Option<&dyn Runtime>,
    mut ports: Vec<Port>,
) -> Result<u8> {
    #[derive(Serialize)]
    struct Ports<'a> {
        sandbox: &'a str,
        ports: Vec<Shown>,
    }
    #[derive(Serialize)]
    struct Shown {
        host: SocketAddrV4,
        guest: u16,
        protocol: Protocol,
        live: Option<bool>,
    }

    let open = runtime.and_then(|runtime| runtime.open_ports(&session.sandbox, &ports));
    let live = |port: &Port| open.as_ref().map(|open| open.contains(port));
    ports.sort_by_key(|port| (port.host.port(), port.protocol));
    if line.has(&flags::JSON) {
        let shown = |port: &Port| Shown {
            host: port.host,
            guest: port.guest,
            protocol: port.protocol,
            live: live(port),
        };
        let ports = ports.iter().map(shown);
        console::print_report(
            "Ports",
            Ports { sandbox: &session.sandbox, ports: ports.collect() },
        )?;
    } else if ports.is_empty() {
        console::print(format!("{} publishes no ports", line.operand(0)))?;
    } else {
        let mut rows = vec![["HOST", "GUEST", "PROTO", "STATE"].map(String::from).to_vec()];
        rows.extend(ports.iter().map(|port| {
            vec![
                port.host.to_string(),
                port.guest.to_string(),
                port.protocol.to_string(),
                live(port).map_or("unknown", |live| if live { "open" } else { "pending" }).into(),
            ]
        }));
        console::print(console::table(&rows, " ", &[0, 6, 6]))?;
    }
    Ok(0)
}
