//! What brig does inside the pods: it is the store, or it runs one task as it would on any machine.

use std::fs::{self, File};
use std::io::{self, BufReader, Read, Write};
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener};
use std::path::Path;
use std::time::{Duration, Instant};

use brig_archive::tree::Target;
use brig_base::failure::Kind;
use brig_base::json::{self, API_VERSION};
use brig_base::progress::Silent;
use brig_base::{Context, Failure, Notice, Result, ResultExt, files};
use brig_batch_server::Store;
use brig_config::batch::Task;
use brig_config::policy::{Attachments, Egress, Policy, Rule, Verdict};
use brig_egress::address::network;
use brig_review::Review;
use brig_sandbox::Origin;
use brig_state::answers::{Answers, Scope};
use brig_state::record::Record;
use jiff::Timestamp;
use serde::de::DeserializeOwned;

use super::layout::*;
use super::{credentials, result};
use crate::state::{self, Batch, Entry, FORMAT};
use crate::status::Observer;
use crate::task::TaskRun;

/// The addresses at which Azure and Alibaba Cloud serve a node its secrets. Other clouds use link-local
/// addresses, which a guest can never reach.
const METADATA: [&str; 2] = ["168.63.129.16", "100.100.100.200"];
/// How long a task waits for a store that does not answer.
const PATIENCE: Duration = Duration::from_secs(3600);

/// Writes `failure` as the pod's termination message, which the client shows as the reason for the pod's end.
pub fn leave_message(failure: &Failure) {
    fs::write("/dev/termination-log", failure.to_string()).or_log("leave a termination message");
}

/// Runs the store, which serves the project to the tasks' pods and takes their results.
pub fn serve_store() -> Result<()> {
    let keys =
        fs::read(Path::new(KEYS).join(FILE)).and_then(|bytes| Ok(serde_json::from_slice(&bytes)?));
    // The IPv6 address is tried first, since it accepts IPv4 connections too where the pod has IPv6.
    let any = [
        SocketAddr::from((Ipv6Addr::UNSPECIFIED, PORT)),
        SocketAddr::from((Ipv4Addr::UNSPECIFIED, PORT)),
    ];
    keys.and_then(|keys| Store(VOLUME.into()).serve(&keys, || TcpListener::bind(&any[..])))
        .or_cannot("start the store")
}

/// Saves the project's archive, which the client sends, on the store's volume.
pub fn put_project(from: impl Read) -> Result<()> {
    Store(VOLUME.into()).put_project(from).or_cannot("keep the project")
}

/// Sends a task's result from the store to the client. The result's room is freed if the client's `answer`
/// then says that it has kept the result.
pub fn get_result(task: &str, to: impl Write, answer: impl Read) -> Result<()> {
    let store = Store(VOLUME.into());
    let sent = files::optional(store.get_result(task, to)).or_cannot("send the result")?;
    sent.ok_or_else(|| Failure::not_found(format!("{task} has no result")))?;
    let is_kept = files::read_limited(answer, KEPT.len()).is_ok_and(|said| said == KEPT);
    if is_kept { store.free_result(task).or_cannot("free the result's room") } else { Ok(()) }
}

/// The names of the tasks whose results are in the store.
pub fn list_results() -> Result<Vec<String>> {
    Store(VOLUME.into()).results().or_cannot("list the results")
}

/// Runs this pod's task: fetches the project, runs the agent and the check, and delivers the result. It does
/// nothing if an earlier pod of the task has delivered a result.
pub fn run_task(context: &Context, observer: Observer<'_>) -> Result<()> {
    let assignment: Assignment = read(&Path::new(ASSIGNMENT).join(FILE))?;
    let Assignment { access, store, .. } = &assignment;
    let archive = tempfile::tempfile_in(SCRATCH).or_cannot("fetch the project")?;
    if !retry(context, "fetch the project", || access.fetch(*store, &archive))? {
        return Ok(());
    }
    let unpacked = Target::open(UNPACKED.as_ref(), None)
        .and_then(|target| target.unpack(BufReader::new(archive), |_, _| ()));
    unpacked.or_cannot("unpack the project")?;
    files::make_private_directory(&context.dirs.home)?;
    let description: Description = read(&Path::new(UNPACKED).join(DESCRIPTION))?;
    let context = &context.with_variables(credentials::receive(context, CREDENTIALS)?);
    close_networks(context, &description, &assignment)?;
    let answers = Answers::of(context, &description.record.sandbox, None);
    for some in description.answers.chunk_by(|one, next| one.allows == next.allows) {
        answers.set(
            Scope::All,
            &Vec::from_iter(some.iter().map(|own| own.subject.clone())),
            some[0].allows,
        )?;
    }
    let result = run(context, description, &assignment.task, observer)?;
    // A failed delivery gets an exit code that fails the Job, since another pod would repeat the agent's work
    // and meet the same store.
    retry(context, "deliver the result", || access.deliver(*store, &result)).map_err(|failure| {
        failure
            .with_kind(Kind::Runtime)
            .action("if the store's volume is full, raise BRIG_KUBE_STORAGE")
    })
}

fn read<T: DeserializeOwned>(path: &Path) -> Result<T> {
    let read =
        fs::read(path).and_then(|bytes| Ok(FORMAT.parse(&bytes)?)).or_cannot("read the batch");
    read.map_err(|failure| {
        failure
            .with_kind(Kind::Runtime)
            .action("build BRIG_KUBE_IMAGE from the brig that submits it")
    })
}

/// Repeats a request to the store, with growing pauses, until it succeeds, is denied or has taken too long.
fn retry<T>(context: &Context, what: &str, attempt: impl Fn() -> io::Result<T>) -> Result<T> {
    let began = Instant::now();
    let mut pause = Duration::from_millis(250);
    loop {
        match attempt() {
            Err(error)
                if error.kind() != io::ErrorKind::PermissionDenied
                    && began.elapsed() < PATIENCE =>
            {
                context.warn(Notice::new(format!("waiting for the store, to {what}: {error}")));
            }
            outcome => return outcome.or_cannot(what),
        }
        std::thread::sleep(pause);
        pause = Duration::from_secs(30).min(pause * 2);
    }
}

/// Binds the user's policies, and one that denies the cluster's addresses. A deny wins over any allow.
fn close_networks(
    context: &Context,
    description: &Description,
    assignment: &Assignment,
) -> Result<()> {
    let own =
        ["KUBERNETES_SERVICE_HOST", NODE_ADDRESS].into_iter().filter_map(|name| context.var(name));
    let networks = assignment
        .networks
        .iter()
        .cloned()
        .chain(own)
        .chain([assignment.store.ip().to_string()])
        .chain(METADATA.map(String::from));
    let deny = networks
        .filter_map(|text| network(&text))
        .map(|cidr| Rule { cidr: Some(cidr.trunc().to_string()), ..Rule::default() });
    let mut name = String::from("cluster");
    while description.policies.contains(&name) {
        name += "-network";
    }
    let egress = Egress { default: Verdict::Allow, allow: Vec::new(), deny: deny.collect() };
    let policy = Policy { api_version: API_VERSION.into(), name: name.clone(), desc: None, egress };
    files::replace(
        &context.dirs.policies.join(format!("{name}.json")),
        json::indented(&policy).as_bytes(),
        0o600,
    )?;
    let names = description.policies.iter().cloned().chain([name]).collect();
    Attachments::update(context, &description.record.agent, None, |bound| *bound = names).map(drop)
}

fn run(
    context: &Context,
    Description { name, directory, hide, mut record, .. }: Description,
    task: &Task,
    observer: Observer<'_>,
) -> Result<File> {
    let project = Path::new(UNPACKED).join(WORK).join(directory);
    if let Some(target) = &mut record.target {
        target.file = project.join(target.file.file_name().unwrap_or_default());
    }
    let origin = &Origin::new(
        context,
        Record { project: Some(project.clone()), project_root: Some(project.clone()), ..record },
    )?;
    let mut batch = Batch {
        directory: state::directory(context, &name)?,
        name,
        project: project.clone(),
        created: Timestamp::now(),
        agent: origin.record.agent.clone(),
        target: None,
        cluster: None,
        tasks: Vec::new(),
    };
    let session = origin.session(&batch.label(task))?;
    batch.tasks.push(Entry::new(task, &session));
    batch.save(&origin.record)?;
    let mut snapshot = Review::new(batch.snapshot(), project, None);
    (snapshot.snapshot, snapshot.hide) = (true, hide);
    snapshot.save().and_then(|()| snapshot.prepare_base(context))?;
    origin.create_on(&session, &batch.snapshot(), &Silent, |_, _, home| {
        files::make_private_directory(&context.dirs.homes())?;
        fs::rename(Path::new(UNPACKED).join(HOME), home).or_cannot("make the guest home")
    })?;
    TaskRun { context, batch: &batch, origin, entry: &batch.tasks[0], observer }.run()?;
    result::pack(context, &batch, &batch.tasks[0], &Path::new(SCRATCH).join("result"))
}
