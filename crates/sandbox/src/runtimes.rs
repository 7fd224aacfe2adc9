//! Chooses the runtime.

use std::path::PathBuf;

use brig_base::{Context, Failure, Notice, Result, ResultExt};
use brig_config::profile::Profile;
use brig_egress::Traffic;
use brig_external::{DOCKER, External, HULL, NERDCTL};
use brig_plan::plan::RuntimeInfo;
use brig_plan::request::RuntimeStatus;
use brig_runtime::Runtime;
use brig_runtime::requests::Kind;
use brig_state::record::Record;
use jiff::Timestamp;

const BUILTIN: &str = "builtin";
const KINDS: [&str; 4] = [BUILTIN, HULL, NERDCTL, DOCKER];
const URUNC_SHIM: &str = "containerd-shim-urunc-v2";

/// The runtime, or why there is none. Reports go on without one; verbs that act need it.
pub struct RuntimeSelection(Result<Box<dyn Runtime>>);

impl RuntimeSelection {
    /// Chooses the runtime. A sandbox stays with the runtime that its record names. Fails for a setting that
    /// names no runtime or no program.
    pub fn make(
        context: &Context,
        profile: Option<&Profile>,
        record: Option<&Record>,
    ) -> Result<RuntimeSelection> {
        let named = context.var("BRIG_RUNTIME").map(|kind| kind.trim().to_ascii_lowercase());
        if let Some(kind) = named.as_ref().filter(|kind| !KINDS.contains(&kind.as_str())) {
            return Err(Failure::runtime(format!(
                "BRIG_RUNTIME: {kind:?} is not one of {}",
                KINDS.join(", ")
            ))
            .action("correct it, or unset it"));
        }
        let mut program = named_program(context, profile)?;
        let external = if cfg!(target_os = "macos") { HULL } else { NERDCTL };
        let is_set_up = || context.which(URUNC_SHIM).and_then(|_| context.which(NERDCTL)).is_some();
        let (mut kind, mut why) = match named {
            Some(kind) => (kind, "BRIG_RUNTIME names it"),
            None if program.is_some() || cfg!(target_os = "macos") || is_set_up() => {
                (external.into(), "this is macOS")
            }
            None => (BUILTIN.into(), ""),
        };
        let recorded = record.map(|record| &record.runtime).filter(|kind| !kind.is_empty());
        let is_docker = match &program {
            Some(path) => path.file_name().is_some_and(|name| name == DOCKER),
            None => kind == NERDCTL && recorded.is_none() && falls_back_to_docker(context),
        };
        if is_docker && kind == NERDCTL {
            kind = DOCKER.into();
        }
        if let Some(other) = recorded.filter(|recorded| **recorded != kind) {
            (kind, why, program) = (other.clone(), "the sandbox was made with it", None);
        }
        Ok(RuntimeSelection(construct(context, &kind, program, profile).ok_or_else(|| {
            Failure::runtime(format!(
                "the {kind} runtime is not installed, and is chosen because {why}"
            ))
            .action(format!("put {kind} on PATH, or name it with BRIG_RUNTIME_BIN"))
        })))
    }

    /// Returns the runtime, or fails if it is not installed.
    pub fn runtime(&self) -> Result<&dyn Runtime> {
        self.0.as_deref().map_err(Failure::clone)
    }

    /// Describes the runtime. The description is empty if there is none.
    pub fn info(&self) -> RuntimeInfo {
        self.runtime().map(Runtime::info).unwrap_or_default()
    }

    /// What a plan for `sandbox` needs to know of the runtime. A missing runtime is no failure here.
    pub fn status(&self, sandbox: &str) -> Result<RuntimeStatus> {
        let absent = || RuntimeStatus {
            runtime: self.info(),
            isolation: "unknown (no runtime)".into(),
            capabilities: None,
            is_running: false,
            booted: None,
        };
        self.runtime().map_or_else(|_| Ok(absent()), |runtime| runtime.status(sandbox))
    }

    /// The destinations that were refused since `time`, where the runtime can tell.
    pub fn refused_since(&self, sandbox: &str, time: Timestamp) -> Vec<Traffic> {
        let gateway = self.runtime().ok().and_then(|runtime| runtime.gateway());
        let traffic =
            gateway.and_then(|gateway| gateway.traffic(sandbox).or_log("read the traffic"));
        let is_new_refusal =
            |traffic: &Traffic| !traffic.allowed && traffic.last as i64 >= time.as_millisecond();
        traffic.into_iter().flatten().filter(is_new_refusal).collect()
    }

    /// The links that were refused since `time`, each with the reason, the newest first.
    pub fn refused_links_since(&self, sandbox: &str, time: Timestamp) -> Vec<(String, String)> {
        let requests = self.runtime().ok().and_then(|runtime| runtime.requests());
        let handled = requests
            .and_then(|requests| requests.handled(sandbox, time).or_log("read the requests"));
        let links = handled.into_iter().flatten().rev().filter(|(_, one)| one.kind == Kind::Link);
        let mut refused =
            Vec::from_iter(links.filter_map(|(_, link)| Some((link.subject, link.refusal?))));
        refused.dedup();
        refused
    }
}

fn falls_back_to_docker(context: &Context) -> bool {
    let falls_back = context.which(NERDCTL).is_none() && context.which(DOCKER).is_some();
    if falls_back {
        context.warn(Notice::new("nerdctl is not on PATH, so docker is used"));
    }
    falls_back
}

fn construct(
    context: &Context,
    kind: &str,
    program: Option<PathBuf>,
    profile: Option<&Profile>,
) -> Option<Box<dyn Runtime>> {
    match kind {
        #[cfg(target_os = "linux")]
        BUILTIN => Some(Box::new(brig_builtin::Builtin::new(context, program))),
        HULL | NERDCTL | DOCKER => Some(Box::new(External::new(
            context,
            kind,
            program.or_else(|| context.which(kind))?,
            profile,
        ))),
        _ => None,
    }
}

fn named_program(context: &Context, profile: Option<&Profile>) -> Result<Option<PathBuf>> {
    let of_profile = profile.and_then(|profile| Some((profile, profile.runtime_bin.clone()?)));
    let (setting, value, path) = match (context.var("BRIG_RUNTIME_BIN"), of_profile) {
        (Some(name), _) => {
            let path = if name.contains('/') {
                Some(context.cwd.join(&name))
            } else {
                context.which(&name)
            };
            ("BRIG_RUNTIME_BIN".to_owned(), name, path)
        }
        (None, Some((profile, path))) => {
            let full = context.cwd.join(context.expand_home(&path));
            (format!("the runtimeBin of {}", profile.name), path, Some(full))
        }
        (None, None) => return Ok(None),
    };
    match path.filter(|path| {
        path.is_file() && rustix::fs::access(path, rustix::fs::Access::EXEC_OK).is_ok()
    }) {
        Some(path) => Ok(Some(path)),
        None => Err(Failure::runtime(format!(
            "{setting} names {value}, which is not an executable file"
        ))
        .action("correct it, or unset it")),
    }
}
