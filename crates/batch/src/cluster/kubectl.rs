//! Runs the user's own `kubectl`, which has their contexts and login plugins.

use std::io::{self, Read};
use std::path::PathBuf;
use std::process::{ChildStdin, ChildStdout, Command, Stdio};
use std::time::Duration;
use std::{env, thread};

use brig_base::paths::follow;
use brig_base::{Context, Failure, Result, ResultExt, json, text, tool};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use std::ffi::OsString;

use crate::state::Place;

const PATIENCE: Duration = Duration::from_secs(300);
const MAX_ERROR: u64 = 4096;

/// The cluster and the namespace that a [`Place`] resolved to when it was looked up.
#[derive(Clone, Serialize, Deserialize)]
pub struct Destination {
    /// The context's name in the kubeconfig.
    pub context: String,
    /// The URL of the API server.
    pub server: String,
    pub namespace: String,
}

/// The `kubectl` program, bound to one context and namespace.
#[derive(Clone)]
pub struct Kubectl {
    program: PathBuf,
    variables: [(&'static str, OsString); 2],
    pub destination: Destination,
}

impl Kubectl {
    /// Finds `kubectl`, and resolves `place` from the kubeconfig. It does not contact the cluster.
    pub fn new(context: &Context, place: &Place) -> Result<Kubectl> {
        let program = context.which("kubectl");
        let program = program.ok_or_else(|| {
            Failure::runtime("kubectl is not installed")
                .action("install it, and put it on your PATH")
        })?;
        let variables = [("PATH", context.safe_path()), ("KUBECONFIG", configuration(context)?)];
        let destination = Destination {
            context: place.context.clone(),
            server: String::new(),
            namespace: String::new(),
        };
        let mut kubectl = Kubectl { program, variables, destination };
        let config = kubectl.json::<Value>(
            &["config", "view", "--minify", "--output=json"],
            b"",
            "read the kubeconfig",
        );
        let config = config.map_err(|failure| {
            failure.action("`kubectl config get-contexts` lists the contexts")
        })?;
        let own = config["contexts"][0]["context"]["namespace"].as_str();
        kubectl.destination.namespace =
            place.namespace.as_deref().or(own).unwrap_or("default").into();
        kubectl.destination.server =
            config["clusters"][0]["cluster"]["server"].as_str().unwrap_or_default().into();
        check_namespace(&kubectl.destination.namespace).map(|()| kubectl)
    }

    /// Builds a `kubectl` command with these arguments, for this context and namespace.
    pub fn command(&self, words: &[&str]) -> Command {
        let mut command = Command::new(&self.program);
        command
            .envs(self.variables.clone())
            .current_dir("/")
            .arg(format!("--context={}", self.destination.context));
        command.arg(format!("--namespace={}", self.destination.namespace)).args(words);
        command
    }

    /// Runs `kubectl`, and returns its stdout. Errors from the server whose reason is `harmless` count as success.
    fn run(&self, words: &[&str], input: &[u8], what: &str, harmless: &str) -> Result<Vec<u8>> {
        let output =
            tool::output_within(&mut self.command(words), input, PATIENCE).or_cannot(what)?;
        let errors = String::from_utf8_lossy(&output.stderr);
        let harmless = format!("Error from server ({harmless})");
        let is_harmless = errors.contains(&harmless)
            && errors
                .lines()
                .all(|line| line.starts_with(&harmless) || line.starts_with("Warning:"));
        if output.status.success() || is_harmless {
            Ok(output.stdout)
        } else {
            Err(self.failure(what, &errors))
        }
    }

    /// The failure "cannot `what`", with the last line of kubectl's `errors` as a note.
    pub fn failure(&self, what: &str, errors: &str) -> Failure {
        let failure =
            Failure::general(format!("cannot {what} (context {})", self.destination.context));
        let errors = text::printable(errors);
        let last = errors.lines().rfind(|line| !line.trim().is_empty());
        last.into_iter().fold(failure, |failure, line| failure.note(format!("{line:.1000}")))
    }

    /// Runs `kubectl`, and parses its output as JSON. `what` names the action in a failure.
    pub fn json<T: DeserializeOwned>(&self, words: &[&str], input: &[u8], what: &str) -> Result<T> {
        serde_json::from_slice(&self.run(words, input, what, "")?).or_cannot(what)
    }

    /// The URL path of a collection in the namespace. `api` is a prefix such as `apis/batch/v1`.
    pub fn path(&self, api: &str, resource: &str) -> String {
        format!("/{api}/namespaces/{}/{resource}", self.destination.namespace)
    }

    /// Creates the objects in order, and skips those that exist already.
    pub fn create(&self, objects: &[Value], what: &str) -> Result<()> {
        let list = json::plain(&json!({"apiVersion": "v1", "kind": "List", "items": objects}));
        self.run(
            &["create", "--validate=false", "--output=name", "--filename=-"],
            list.as_bytes(),
            what,
            "AlreadyExists",
        )
        .map(drop)
    }

    /// Deletes Jobs, and the objects that they own. `which` is a Job's name, or a `--selector` option.
    pub fn delete_jobs(&self, which: &str) -> Result<()> {
        self.run(
            &["delete", "jobs", which, "--cascade=background", "--wait=false"],
            b"",
            "delete the batch",
            "NotFound",
        )
        .map(drop)
    }

    /// Runs a command in a pod, and calls `talk` with its stdin and stdout. Returns `None` if the command
    /// exits with the status `absent`.
    pub fn exec<T>(
        &self,
        (pod, words): (&str, &[&str]),
        what: &str,
        absent: Option<i32>,
        talk: impl FnOnce(ChildStdin, ChildStdout) -> io::Result<T>,
    ) -> Result<Option<T>> {
        let mut command = self.command(&[&["exec", "--stdin", pod, "--"], words].concat());
        let mut child = command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()
            .or_cannot(what)?;
        let (Some(input), Some(output), Some(errors)) =
            (child.stdin.take(), child.stdout.take(), child.stderr.take())
        else {
            unreachable!("all three are piped")
        };
        let errors = thread::spawn(move || read_errors(errors));
        let talked = talk(input, output);
        let status = child.wait().or_cannot(what)?;
        let errors = errors.join().unwrap_or_default();
        let own_lines = errors
            .lines()
            .filter(|line| !line.starts_with("command terminated"))
            .collect::<Vec<_>>()
            .join("\n");
        match talked {
            Ok(said) if status.success() => Ok(Some(said)),
            _ if absent.is_some_and(|code| {
                errors.contains(&format!("command terminated with exit code {code}\n"))
            }) =>
            {
                Ok(None)
            }
            Err(error) if own_lines.is_empty() => Err(error).or_cannot(what),
            _ => Err(self.failure(what, &own_lines)),
        }
    }
}

/// Reads kubectl's stderr to its end. Only the start is kept, since a pod can write any amount to it.
pub fn read_errors(mut stream: impl Read) -> String {
    let mut bytes = Vec::new();
    let kept = stream.by_ref().take(MAX_ERROR).read_to_end(&mut bytes);
    kept.and_then(|_| io::copy(&mut stream, &mut io::sink())).or_log("read kubectl's errors");
    String::from_utf8_lossy(&bytes).into()
}

/// The value of `KUBECONFIG` for `kubectl`, with full paths. Fails if a guest could have written one of the
/// files, since a kubeconfig can name a program to run.
fn configuration(context: &Context) -> Result<OsString> {
    let default = context.dirs.home.join(".kube/config");
    let listed = env::split_paths(context.raw("KUBECONFIG").unwrap_or(default.as_os_str()));
    let paths = Vec::from_iter(
        listed.filter(|path| !path.as_os_str().is_empty()).map(|path| context.cwd.join(path)),
    );
    for path in paths.iter().filter(|path| path.exists()) {
        let mut is_planted = false;
        let real = follow(path, &mut |link, _| is_planted |= context.guest_writes(link))
            .or_cannot("read the kubeconfig")?;
        if is_planted || context.guest_writes(&real) {
            let failure = Failure::general(format!(
                "a sandbox could have written {}, and kubectl runs what it names",
                path.display()
            ));
            return Err(failure.action("check it, and keep it outside your projects"));
        }
    }
    env::join_paths(paths).or_cannot("name the kubeconfig")
}

/// Fails unless `name` has only the characters that a namespace may have.
pub fn check_namespace(name: &str) -> Result<()> {
    if !name.is_empty()
        && name.chars().all(|c| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-')
    {
        return Ok(());
    }
    Err(Failure::usage(format!("{name:?} is not a namespace"))
        .action("its name has lowercase letters, digits and dashes"))
}
