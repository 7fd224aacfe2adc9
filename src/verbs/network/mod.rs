//! `brig network`.

mod log;
mod rules;

use std::net::SocketAddrV4;

use brig_base::json::is_default;
use brig_base::{Context, Failure, Notice, Result};
use brig_config::port::{Port, Protocol};
use brig_sandbox::ports::Published;
use brig_sandbox::{RuntimeSelection, Sandbox};
use brig_state::record::Record;
use serde::Serialize;

pub use self::log::{log, name_refusals};
pub use self::rules::{allow, deny, forget, rules};
use crate::console::{self, Spinner};
use crate::grammar::{Line, flags};
use crate::request;

const NAMED_PORTS: usize = 8;

/// Names the guest's servers that the host cannot reach, and the line that publishes them.
pub fn name_unpublished(
    context: &Context,
    selection: &RuntimeSelection,
    record: &Record,
    reference: &str,
) {
    let ports = selection.unpublished(record);
    let listed =
        |show: fn(&u16) -> String| Vec::from_iter(ports.iter().take(NAMED_PORTS).map(show));
    // Only root may open a host port below 1024, so a higher one is suggested for those.
    let published =
        listed(
            |port| if *port < 1024 { format!("{}:{port}", 8000 + port) } else { port.to_string() },
        );
    if !ports.is_empty() {
        let notice =
            Notice::new(format!("{reference} listens on {}", listed(u16::to_string).join(", ")));
        context.warn(
            notice.action(format!("brig network publish {reference} {}", published.join(" "))),
        );
    }
}

pub fn ls(context: &Context, line: &Line) -> Result<u8> {
    show(line, &request::sandbox(context, line, &Default::default())?)
}

pub fn publish(context: &Context, line: &Line) -> Result<u8> {
    let new: Vec<Port> = line.operands[1..]
        .iter()
        .map(|text| text.parse())
        .collect::<Result<_, _>>()
        .map_err(Failure::usage)?;
    let sandbox = request::sandbox(context, line, &Default::default())?;
    sandbox.publish(&new, &Spinner)?;
    show(line, &sandbox)
}

pub fn unpublish(context: &Context, line: &Line) -> Result<u8> {
    let named = &line.operands[1..];
    if named.is_empty() != line.has(&flags::ALL_PORTS) {
        return Err(Failure::usage("network unpublish takes host ports, or --all"));
    }
    let sandbox = request::sandbox(context, line, &Default::default())?;
    sandbox.unpublish(named, &Spinner)?;
    show(line, &sandbox)
}

fn show(line: &Line, sandbox: &Sandbox) -> Result<u8> {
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
        #[serde(skip_serializing_if = "is_default")]
        automatic: bool,
    }

    let ports = sandbox.ports()?;
    if line.has(&flags::JSON) {
        let shown = |Published { port, is_open, is_automatic }: &Published| Shown {
            host: port.host,
            guest: port.guest,
            protocol: port.protocol,
            live: *is_open,
            automatic: *is_automatic,
        };
        let ports = ports.iter().map(shown);
        console::print_report("Ports", Ports { sandbox: sandbox.name(), ports: ports.collect() })?;
    } else if ports.is_empty() {
        console::print(format!("{} publishes no ports", line.operand(0)))?;
    } else {
        let mut rows = vec![["HOST", "GUEST", "PROTO", "STATE"].map(String::from).to_vec()];
        rows.extend(ports.iter().map(|Published { port, is_open, is_automatic }| {
            vec![
                port.host.to_string(),
                port.guest.to_string(),
                port.protocol.to_string(),
                match is_open {
                    _ if *is_automatic => "auto",
                    Some(true) => "open",
                    Some(false) => "pending",
                    None => "unknown",
                }
                .into(),
            ]
        }));
        console::print(console::table(&rows, " ", &[0, 6, 6]))?;
    }
    Ok(0)
}
