//! Chooses the runtime.

use std::path::PathBuf;

use brig_plan::plan::RuntimeInfo;
use brig_plan::profile::Profile;
use brig_plan::record::Record;
use brig_plan::resolve::Ground;
use brig_plan::{Context, Failure, Result};
use brig_runtime::Runtime;

const BUILTIN: &str = "builtin";
const KINDS: [&str; 4] = [BUILTIN, "hull", "nerdctl", "docker"];
const URUNC_SHIM: &str = "containerd-shim-urunc-v2";

/// The runtime, or why there is none. Reports go on without one; verbs that act need it.
pub struct Choice<'a>(Result<Box<dyn Runtime + 'a>>);

impl<'a> Choice<'a> {
    /// Fails for a setting that names no runtime or no program. A sandbox stays with the runtime
    /// that its record names.
    pub fn make(
        context: &'a Context,
        profile: Option<&Profile>,
        record: Option<&Record>,
    ) -> Result<Choice<'a>> {
        let named = context.var("BRIG_RUNTIME").map(|kind| kind.trim().to_ascii_lowercase());
        if let Some(kind) = named.as_ref().filter(|kind| !KINDS.contains(&kind.as_str())) {
            return Err(Failure::runtime(format!(
                "BRIG_RUNTIME: {kind:?} is not one of {}",
                KINDS.join(", ")
            ))
            .action("correct it, or unset it"));
        }
        let program = named_program(context, profile)?;
        let outside = if cfg!(target_os = "macos") { "hull" } else { "nerdctl" };
        let (wanted, why) = match (named, &program) {
            (Some(kind), _) => (kind, "BRIG_RUNTIME names it".to_owned()),
            (None, Some((setting, _))) => (outside.into(), format!("{setting} is set")),
            _ if cfg!(target_os = "macos") => (outside.into(), "this is macOS".into()),
            _ if context.which(URUNC_SHIM).and_then(|_| context.which("nerdctl")).is_some() => {
                (outside.into(), "nerdctl and the urunc shim are on PATH".into())
            }
            _ => (BUILTIN.into(), String::new()),
        };
        Ok(Choice(
            match record
                .map(|record| &record.runtime)
                .filter(|kind| !kind.is_empty() && **kind != wanted)
            {
                Some(kind) => construct(context, kind, None, "the sandbox was made with it"),
                None => construct(context, &wanted, program.map(|(_, path)| path), &why),
            },
        ))
    }

    pub fn runtime(&self) -> Result<&dyn Runtime> {
        self.0.as_deref().map_err(Failure::clone)
    }

    pub fn info(&self) -> RuntimeInfo {
        self.runtime().map(Runtime::info).unwrap_or_default()
    }

    pub fn ground(&self, sandbox: &str) -> Result<Ground> {
        let absent = || Ground {
            runtime: self.info(),
            isolation: "unknown (no runtime)".into(),
            capabilities: None,
            running: None,
        };
        self.runtime().map_or_else(|_| Ok(absent()), |runtime| runtime.ground(sandbox))
    }
}

fn construct<'a>(
    context: &'a Context,
    kind: &str,
    program: Option<PathBuf>,
    why: &str,
) -> Result<Box<dyn Runtime + 'a>> {
    match kind {
        #[cfg(target_os = "linux")]
        BUILTIN => Ok(Box::new(brig_vm::Builtin::new(context, program))),
        _ => Err(Failure::runtime(format!(
            "this build cannot drive the {kind} runtime, which is chosen because {why}"
        ))
        .action("on Linux, set BRIG_RUNTIME=builtin, with no BRIG_RUNTIME_BIN or runtimeBin")),
    }
}

/// The setting that names the runtime's program, and that program.
fn named_program(
    context: &Context,
    profile: Option<&Profile>,
) -> Result<Option<(String, PathBuf)>> {
    let (setting, value, path) = match (
        context.var("BRIG_RUNTIME_BIN"),
        profile.and_then(|p| Some((p, p.runtime_bin.clone()?))),
    ) {
        (Some(name), _) if !name.contains('/') => {
            ("BRIG_RUNTIME_BIN".to_owned(), name.clone(), context.which(&name))
        }
        (Some(path), _) => {
            ("BRIG_RUNTIME_BIN".to_owned(), path.clone(), Some(context.cwd.join(path)))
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
        Some(path) => Ok(Some((setting, path))),
        None => Err(Failure::runtime(format!(
            "{setting} names {value}, which is not an executable file"
        ))
        .action("correct it, or unset it")),
    }
}
