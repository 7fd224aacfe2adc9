//! The user's own `kubectl`, which has their contexts and login plugins.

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

/// Where a [`Place`] led when it was looked up.
#[derive(Clone, Serialize, Deserialize)]
pub struct Destination {
    pub context: String,
    pub server: String,
    pub namespace: String,
}

#[derive(Clone)]
pub struct Kubectl {
    program: PathBuf,
    variables: [(&'static str, OsString); 2],
    pub destination: Destination,
}

impl Kubectl {
    /// Asks the cluster nothing.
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

    pub fn command(&self, words: &[&str]) -> Command {
        let mut command = Command::new(&self.program);
        command
            .envs(self.variables.clone())
            .current_dir("/")
            .arg(format!("--context={}", self.destination.context));
        command.arg(format!("--namespace={}", self.destination.namespace)).args(words);
        command
    }

    /// An error of the server with the reason `harmless` is none.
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

    pub fn failure(&self, what: &str, errors: &str) -> Failure {
        let failure =
            Failure::general(format!("cannot {what} (context {})", self.destination.context));
        let errors = text::printable(errors);
        let last = errors.lines().rfind(|line| !line.trim().is_empty());
        last.into_iter().fold(failure, |failure, line| failure.note(format!("{line:.1000}")))
    }

    pub fn json<T: DeserializeOwned>(&self, words: &[&str], input: &[u8], what: &str) -> Result<T> {
        serde_json::from_slice(&self.run(words, input, what, "")?).or_cannot(what)
    }

    /// The URL of a collection. `api` is as in `apis/batch/v1`.
    pub fn path(&self, api: &str, resource: &str) -> String {
        format!("/{api}/namespaces/{}/{resource}", self.destination.namespace)
    }

    /// Creates, in order, those that do not exist.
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

    /// `which` is a name, or a selector's option. What they own goes with them.
    pub fn delete_jobs(&self, which: &str) -> Result<()> {
        self.run(
            &["delete", "jobs", which, "--cascade=background", "--wait=false"],
            b"",
            "delete the batch",
            "NotFound",
        )
        .map(drop)
    }

    /// Runs a command in a pod while `talk` has its streams. Returns nothing if it exits with `absent`.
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

/// Keeps the start, since a pod can write here.
pub fn read_errors(mut stream: impl Read) -> String {
    let mut bytes = Vec::new();
    let kept = stream.by_ref().take(MAX_ERROR).read_to_end(&mut bytes);
    kept.and_then(|_| io::copy(&mut stream, &mut io::sink())).or_log("read kubectl's errors");
    String::from_utf8_lossy(&bytes).into()
}

/// Its files, as `KUBECONFIG` lists them. One can name a program to run, so no guest may have written it.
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

pub fn check_namespace(name: &str) -> Result<()> {
    if !name.is_empty()
        && name.chars().all(|c| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-')
    {
        return Ok(());
    }
    Err(Failure::usage(format!("{name:?} is not a namespace"))
        .action("its name has lowercase letters, digits and dashes"))
}
