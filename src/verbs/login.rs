//! `brig login` and `brig logout`.

use brig_base::{Context, Result, json};
use brig_config::profile::Catalog;
use brig_sandbox::Running;
use brig_sandbox::exec::Command;
use brig_sandbox::{live, login};
use brig_secrets::Vault;
use serde_json::json;

use super::run;
use crate::console::{self, Spinner};
use crate::grammar::{Line, flags};

pub fn login(context: &Context, line: &Line) -> Result<u8> {
    let agent = Catalog::load(context).find(line.operand(0))?.profile.name;
    let options = login::Options {
        image: line.value(&flags::IMAGE),
        prints_link: line.has(&flags::PRINT_LINK),
        uses_sso: line.has(&flags::SSO),
    };
    let (secret, unreached) = login::log_in(context, &agent, options, &Spinner, &run_login)?;
    let status = console::errors(unreached);
    if line.has(&flags::JSON) {
        // The report goes on a line of its own, after whatever the agent has printed.
        let report = console::report("Login", json!({"agent": agent, "secret": secret}));
        console::write(format!("\n{}\n", json::compact(&report)).as_bytes())?;
    } else {
        console::print(format!("logged in: every sandbox of {agent} uses the secret {secret}"))?;
    }
    Ok(status)
}

/// Runs the agent's login command on this terminal.
pub fn run_login(running: &Running, command: Command) -> Result<u8> {
    run::attach_and_report(running.context(), running, command, false).map(|(exit, _)| exit)
}

pub fn logout(context: &Context, line: &Line) -> Result<u8> {
    let profile = Catalog::load(context).find(line.operand(0))?.profile;
    let vault = Vault::new(context);
    let agent = &profile.name;
    let secret = &login::spec(&profile)?.secret;
    let was_stored = login::delete(&vault, secret)?;
    // Running sandboxes are updated even if no login was stored, since an earlier logout may have been cut off.
    let status = live::after_secret(context, &vault, secret, &Spinner).map(console::errors)?;
    let mut text = match was_stored {
        true => format!("logged out of {agent}"),
        false => format!("{agent} has no login from `brig login`"),
    };
    for imported in login::imported(&vault, &profile) {
        text += &format!(
            "\nnote: its sandboxes get the imported {imported}, until `brig secret delete {imported}`"
        );
    }
    console::conclude(
        line,
        text,
        "Logout",
        json!({"agent": agent, "secret": secret, "deleted": was_stored}),
    )
    .map(|_| status)
}
