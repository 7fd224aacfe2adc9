//! `brig doctor`.

use std::io::{BufRead, BufReader, Read, Write};
use std::os::unix::fs::MetadataExt;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::time::Duration;

use brig_base::check::{Check, Health};
use brig_base::failure::Kind;
use brig_base::{Context, Result};
use brig_config::profile::{Catalog, Profile};
use brig_config::reference::Ref;
use brig_image::Library;
use brig_image::trust::{Verify, VerifyMode};
use brig_plan::project_session::SUFFIX;
use brig_plan::session::Session;
use brig_sandbox::{RuntimeSelection, images};
use brig_secrets::Vault;

use super::version::Build;
use crate::console;
use crate::grammar::{Line, flags};

const DAEMON_TIMEOUT: Duration = Duration::from_secs(2);

pub fn run(context: &Context, line: &Line) -> Result<u8> {
    let catalog = Catalog::load_quietly(context);
    let find = |typed: &String| match typed.as_str() {
        _ if typed == "." || typed.starts_with(brig_plan::target::PREFIX) => {
            Session::find_here(context, &catalog, typed, None, None).map(|session| session.agent)
        }
        _ => catalog.find(&Ref::parse(typed.strip_suffix(SUFFIX).unwrap_or(typed))?.agent),
    };
    let agent = line.operands.first().map(find).transpose()?;
    let profile = agent.as_ref().map(|agent| &agent.profile);
    let build = Build::current();

    let mut checks = vec![
        Check::ok("brig", build.line()),
        Check::ok("host", format!("{}/{}", build.os, build.arch)),
    ];
    let mut of_runtime = RuntimeSelection::make(context, profile, None)
        .and_then(|selection| Ok(selection.runtime()?.doctor()))
        .unwrap_or_else(|failure| {
            let runtime = Check::from_notice("runtime", &failure.notice);
            vec![
                Check::skipped("virtual", "not reached"),
                runtime,
                Check::skipped("boot", "not reached"),
            ]
        });
    // Scripts may rely on the positions of the Go brig's ten checks, so the runtime's further checks go last.
    let added = of_runtime.split_off(3);
    let has_runtime = of_runtime[1].state == Health::Ok;
    checks.extend(of_runtime);
    checks.extend([
        verification(context, profile),
        profiles(context, &catalog),
        secrets(context),
        daemon(context, &build),
        image(context, profile, has_runtime),
    ]);
    checks.extend(added);

    match line.has(&flags::JSON) {
        true => console::print_report("Doctor", &checks)?,
        false => console::print(checks.iter().map(render).collect::<String>())?,
    }
    let failed =
        |name: &str| checks.iter().any(|check| check.name == name && check.state == Health::Failed);
    let decisive = [("runtime", Kind::Runtime), ("secrets", Kind::Secret)];
    Ok(decisive.into_iter().find(|(name, _)| failed(name)).map_or(0, |(_, kind)| kind as u8))
}

fn render(check: &Check) -> String {
    let mark = match check.state {
        Health::Ok => "ok",
        Health::Failed => "!!",
        Health::Skipped => "--",
    };
    let fix: String = check.fix.iter().map(|fix| format!("{:10}{fix}\n", "")).collect();
    format!("  {mark}  {:8}  {}\n{fix}", check.name, check.finding)
}

fn verification(context: &Context, profile: Option<&Profile>) -> Check {
    let agent = profile.map_or("", |profile| &profile.name);
    let verify = match Verify::read(context, agent) {
        Ok(verify) => verify,
        Err(failure) => {
            return Check::failed("verify", failure.notice.text, "correct it, or unset it");
        }
    };
    let mode = verify.mode;
    match verify.cosign(context) {
        Some(cosign) => {
            Check::ok("verify", format!("cosign at {} (mode {mode})", cosign.display()))
        }
        None if mode == VerifyMode::Require => Check::failed(
            "verify",
            "no cosign, so mode require boots nothing",
            "install cosign, or set BRIG_COSIGN_BIN",
        ),
        None => Check::ok("verify", format!("no cosign, so images boot unverified (mode {mode})")),
    }
}

fn profiles(context: &Context, catalog: &Catalog) -> Check {
    let problems: Vec<_> =
        catalog.directory.problems.iter().map(|problem| problem.text.as_str()).collect();
    if !problems.is_empty() {
        return Check::failed(
            "profiles",
            problems.join("; "),
            "mend it with `brig agent edit <name>`, or delete the file",
        );
    }
    let built_in = Catalog::built_in_names().len();
    let own = catalog.directory.files.len();
    Check::ok(
        "profiles",
        format!("{built_in} built in, {own} in {}", context.dirs.profiles.display()),
    )
}

fn secrets(context: &Context) -> Check {
    match Vault::new(context).store() {
        Ok(Some(store)) => Check::ok("secrets", format!("{} reachable", store.kind())),
        Ok(None) => Check::skipped(
            "secrets",
            "this host has no keyring; BRIG_SECRET_STORE=file keeps secrets in a file",
        ),
        Err(failure) => Check::from_notice("secrets", &failure.notice),
    }
}

fn daemon(context: &Context, build: &Build) -> Check {
    let socket = crate::daemon::default_socket(context);
    let (Ok(metadata), path) = (socket.metadata(), socket.display()) else {
        return Check::skipped("brigd", "not running; it is optional");
    };
    if metadata.mode() & 0o777 != 0o600 {
        return Check::failed(
            "brigd",
            format!("{path} has mode {:04o}", metadata.mode() & 0o777),
            format!("chmod 600 {path}"),
        );
    }
    match daemon_build(&socket) {
        Some(theirs)
            if theirs["version"] != build.version
                || theirs["commit"].as_str().unwrap_or_default() != build.commit =>
        {
            let version = theirs["version"].as_str().unwrap_or("unknown");
            Check::failed(
                "brigd",
                format!("{path} is served by another build, {version}"),
                "restart brigd",
            )
        }
        Some(_) => Check::ok("brigd", format!("socket at {path}")),
        None => Check::skipped("brigd", format!("nothing answers at {path}")),
    }
}

fn daemon_build(socket: &Path) -> Option<serde_json::Value> {
    let mut stream = UnixStream::connect(socket).ok()?;
    stream.set_read_timeout(Some(DAEMON_TIMEOUT)).ok()?;
    stream.write_all(b"{\"v\":1,\"op\":\"version\"}\n").ok()?;
    serde_json::from_str(&BufReader::new(stream.take(1 << 20)).lines().next()?.ok()?).ok()
}

fn image(context: &Context, profile: Option<&Profile>, has_runtime: bool) -> Check {
    let Some(profile) = profile else {
        return Check::skipped("image", "no agent given; try `brig doctor claude`");
    };
    let verify = Verify::read(context, &profile.name).ok().filter(|_| has_runtime);
    match (images::of_agent(context, profile), verify) {
        (Ok(source), Some(verify)) => Library::new(context).check(&source, &verify),
        (Err(failure), _) => Check::from_notice("image", &failure.notice),
        _ => Check::skipped("image", "not reached"),
    }
}
