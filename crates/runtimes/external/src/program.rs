//! Running the runtime's program.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;

use brig_base::progress::Progress;
use brig_base::secret::Secret;
use brig_base::{Context, Failure, Result, ResultExt, tool};
use brig_plan::Plan;
use brig_plan::credentials::is_structural;

use crate::dialect::Dialect;

/// The time limit for a call that should return at once.
pub const SHORT_TIMEOUT: Duration = Duration::from_secs(5);
/// The time limit for a command that may download, which is long enough to pull a large image.
const DOWNLOAD: Duration = Duration::from_secs(3600);
/// The programs wait up to this long for a guest before they kill it.
const STOP_GRACE: Duration = Duration::from_secs(30);
/// The variables that choose which engine the program talks to.
const ENGINE_VARIABLES: [&str; 5] = [
    "DOCKER_HOST",
    "DOCKER_CONTEXT",
    "DOCKER_CONFIG",
    "CONTAINERD_ADDRESS",
    "CONTAINERD_NAMESPACE",
];

/// The installed hull, nerdctl or docker.
#[derive(Clone)]
pub struct Program {
    pub context: Context,
    /// Which of the programs this is, by one of the names in `kinds`.
    pub kind: String,
    pub bin: PathBuf,
}

impl Program {
    pub fn command(&self) -> Command {
        let mut command = Command::new(&self.bin);
        command.env("PATH", self.context.safe_path());
        command.env("HULL_TELEMETRY_PRODUCT", "brig").env("HULL_TELEMETRY_SUPPRESS", "1");
        command
    }

    /// The time limit for an ordinary call of the program.
    pub fn timeout(&self) -> Duration {
        self.context.ready_timeout("").max(SHORT_TIMEOUT)
    }

    /// Runs the program with `arguments`, under a time limit, and returns its stdout.
    pub fn ask(&self, arguments: &[&str]) -> Result<String> {
        let what = format!("{} {}", self.kind, arguments.join(" "));
        let grace = if arguments[0] == "stop" { STOP_GRACE } else { Duration::ZERO };
        tool::run(self.command().args(arguments), &what, b"", self.timeout() + grace)
    }

    /// Runs a command that may download. Its error names only `verb`, since the arguments may hold
    /// values.
    pub fn run_long(
        &self,
        command: &mut Command,
        verb: &str,
        progress: &dyn Progress,
    ) -> Result<()> {
        let name = std::path::Path::new(command.get_program()).file_name().unwrap_or_default();
        let what = format!("{} {verb}", name.display());
        let output =
            tool::output_within(command, b"", DOWNLOAD).or_cannot(format_args!("run `{what}`"))?;
        progress
            .detail(&(tool::succeeded(&what, &output)? + &String::from_utf8_lossy(&output.stderr)));
        Ok(())
    }

    /// The failure for `output` of the subcommand `verb` that brig cannot parse.
    pub fn unexpected(&self, verb: &str, output: &str) -> Failure {
        let failure = Failure::general(format!(
            "brig does not understand what `{} {verb}` printed",
            self.kind
        ));
        let quoted = output.lines().take(5).map(|line| line.chars().take(200).collect::<String>());
        quoted.fold(failure, Failure::note).action(format!(
            "check that {} is {}",
            self.bin.display(),
            self.kind
        ))
    }

    pub fn version(&self) -> Result<String> {
        let output = self.ask(&["--version"])?;
        let words = output.split([' ', ',', '\n']).map(|word| word.trim_start_matches('v'));
        Ok(words
            .into_iter()
            .find(|word| word.starts_with(|c: char| c.is_ascii_digit()))
            .unwrap_or("(unknown version)")
            .into())
    }

    /// Identifies the engine that the program talks to. A sandbox that is missing from one engine
    /// may be in another.
    pub fn engine(&self) -> String {
        let chosen = self.context.dirs.home.join(".docker/config.json");
        let chosen =
            serde_json::from_slice::<serde_json::Value>(&std::fs::read(chosen).unwrap_or_default());
        let settings = ENGINE_VARIABLES.map(|name| self.context.var(name));
        let user = (rustix::process::geteuid().as_raw(), &self.context.dirs.home);
        let all = (&self.bin, user, settings, &chosen.unwrap_or_default()["currentContext"]);
        brig_base::digest::Digest::of(format!("{all:?}")).to_string()
    }
}

/// Passes `variables` to the guest through `command`. As a rule only the name goes in the arguments, and the
/// value goes in the program's environment, where `ps` does not show it. The value goes in the arguments for
/// variables that the program itself reads, such as `PATH`, for those that a Brigfile sets, and for those that
/// `BRIG_ENV_ARGV` exposes.
pub fn forward(
    command: &mut Command,
    dialect: &Dialect,
    plan: &Plan,
    variables: &[(String, Secret)],
) -> Result<()> {
    for (at, (name, value)) in variables.iter().enumerate() {
        if variables[at + 1..].iter().any(|(later, _)| later == name) {
            continue;
        }
        let mut word = OsString::from(name);
        let value = OsStr::from_bytes(value.expose());
        if is_structural(name)
            || plan.argv_exposed.contains(name)
            || plan.is_set_by_repository(name)
        {
            word.extend(["=".as_ref(), value]);
        } else {
            command.env(name, value);
        }
        if dialect.splits_at_commas && word.as_bytes().contains(&b',') {
            let failure =
                Failure::general(format!("hull may split the variable {name} at its comma"));
            return Err(failure.action(
                match plan.argv_exposed.contains(name) && !is_structural(name) {
                    true => "unset BRIG_ENV_ARGV",
                    false => "give it a name and a value with none",
                },
            ));
        }
        command.arg(dialect.variable).arg(word);
    }
    Ok(())
}
