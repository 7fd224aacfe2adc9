//! `brig login` and `brig logout`.

use brig_base::{Context, Failure, Result, json};
use brig_config::profile::Catalog;
use brig_sandbox::{live, login};
use brig_secrets::Vault;
use serde_json::json;

use super::run;
use crate::console::{self, Spinner};
use crate::grammar::{Line, flags};

pub fn login(context: &Context, line: &Line) -> Result<u8> {
    let agent = Catalog::load(context).find(line.operand(0))?.profile.name;
    let (secret, status) =
        log_in(context, &agent, line.value(&flags::IMAGE), !line.has(&flags::PRINT_LINK))?;
    if line.has(&flags::JSON) {
        // On a line of its own, after what the agent has printed.
        let report = console::report("Login", json!({"agent": agent, "secret": secret}));
        console::write(format!("\n{}\n", json::compact(&report)).as_bytes())?;
    } else {
        console::print(format!("logged in: every sandbox of {agent} uses the secret {secret}"))?;
    }
    Ok(status)
}

/// Returns the login's name in the store, and the status of carrying it to the running sandboxes.
pub fn log_in(
    context: &Context,
    agent: &str,
    image: Option<&str>,
    wants_browser: bool,
) -> Result<(String, u8)> {
    let apart = login::context(context);
    let (running, command) = login::start(&apart, agent, image, wants_browser, &Spinner)?;
    let stored =
        run::attach_and_report(&apart, &running, command, false).and_then(|(exit, _)| match exit {
            0 => running.store_login(),
            _ => Err(Failure::general(format!(
                "the agent's login ended with {exit}, so nothing was stored"
            ))
            .action(format!(
                "if the browser is on another machine, run `brig login {agent} --no-browser`"
            ))),
        });
    running.leave(&Spinner);
    let secret = stored?;
    let failures = live::after_secret(context, &Vault::new(context), &secret, &Spinner)?;
    Ok((secret, console::errors(failures)))
}

pub fn logout(context: &Context, line: &Line) -> Result<u8> {
    let (profile, vault) =
        (Catalog::load(context).find(line.operand(0))?.profile, Vault::new(context));
    let (agent, secret) = (&profile.name, &login::spec(&profile)?.secret);
    let was_stored = login::delete(&vault, secret)?;
    // Also if it was not stored: an earlier logout may have been cut off.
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
