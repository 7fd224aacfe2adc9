//! `brig ssh-config`, and `brig ssh-proxy`, which ssh runs.

use std::ffi::OsString;
use std::io;
use std::os::unix::ffi::OsStringExt;

use brig_base::progress::Silent;
use brig_base::{Context, Failure, Notice, Result, ResultExt};
use brig_plan::request::{CommandOptions, Request};
use brig_sandbox::ssh::config::{self, Installation};
use brig_sandbox::{Resolved, shell};
use serde_json::json;

use crate::grammar::{Line, flags};
use crate::{console, request};

/// `brig ssh-config`.
pub fn config(context: &Context, line: &Line) -> Result<u8> {
    let block = config::block(context)?;
    let installation = Installation::of(context)?;
    if line.has(&flags::INSTALL) {
        let Installation { config, saved, include, .. } = &installation;
        if !installation.is_included()? {
            console::require_consent(
                line,
                "changed",
                &format!("put `{include}` first in {}?", config.display()),
            )?;
        }
        installation.install(&block)?;
        if line.operands.is_empty() {
            let text = format!(
                "{} includes {}; `brig ssh-config <ref>` names a session's host",
                config.display(),
                saved.display()
            );
            return console::conclude(
                line,
                text,
                "SshConfig",
                json!({"config": block, "file": saved}),
            );
        }
    } else if line.operands.is_empty() {
        return console::conclude(line, &block, "SshConfig", json!({"config": block}));
    }
    let sandbox = request::sandbox(context, line, &Request::default())?;
    sandbox.check_exists()?;
    let runtime = sandbox.runtime()?;
    runtime.files().ok_or_else(|| runtime.cannot("serve SSH"))?;
    let plan = Resolved::from_record(context, &sandbox.session)?.plan;
    let host = brig_sandbox::ssh::host_name(sandbox.name());
    let directory = &plan.project.as_ref().unwrap_or(&plan.home).guest;
    let editors = [
        vec!["code".into(), "--remote".into(), format!("ssh-remote+{host}"), directory.clone()],
        vec!["cursor".into(), "--remote".into(), format!("ssh-remote+{host}"), directory.clone()],
        vec!["zed".into(), format!("ssh://{host}{directory}")],
    ];
    if !installation.is_included()? {
        context.warn(
            Notice::new("ssh does not know that host yet").action("brig ssh-config --install"),
        );
    }
    let lines = editors
        .iter()
        .filter_map(|words: &Vec<String>| shlex::try_join(words.iter().map(String::as_str)).ok());
    let text = Vec::from_iter([host.clone()].into_iter().chain(lines)).join("\n");
    console::conclude(
        line,
        text,
        "SshHost",
        json!({"host": host, "directory": directory, "editors": editors}),
    )
}

/// `brig ssh-proxy`: starts the sandbox, and serves SSH for it on stdin and stdout.
pub fn proxy(context: &Context, line: &Line) -> Result<u8> {
    if io::IsTerminal::is_terminal(&io::stdin()) {
        return Err(Failure::usage("ssh runs this, and speaks to it")
            .action("`brig ssh-config --install` sets that up"));
    }
    // This process shares ssh's stderr, where scp and git would show each remark, and the terminal may be raw.
    console::set_unattended();
    let session = brig_sandbox::ssh::session(context, line.operand(0))?;
    brig_sandbox::projects::follow_rename(context, &session)?;
    let request = Request {
        command: CommandOptions { serves_ssh: true, ..Default::default() },
        ..Default::default()
    };
    let running = brig_sandbox::start(context, &session, &request, &Silent, &|_, _| {})?;
    let watch = running.watch();
    let requests = running.serve_requests(None)?;
    // ssh sends this process SIGHUP when it exits. That is caught, since the run's record must still be completed.
    signal_hook::flag::register(libc::SIGHUP, std::sync::Arc::default())
        .or_cannot("handle signals")?;
    let [input, output] = [rustix::stdio::stdin(), rustix::stdio::stdout()]
        .map(|pipe| pipe.try_clone_to_owned().or_cannot("reach ssh"));
    let served = running.serve_ssh([input?, output?], &|script| {
        let words = script.map(|script| ["-c".into(), OsString::from_vec(script)]);
        shell::command(context, words.as_ref().map_or(&[], |words| words))
    });
    drop(requests);
    console::set_quiet(false);
    running.finish_command(watch);
    served.map(|()| 0)
}
