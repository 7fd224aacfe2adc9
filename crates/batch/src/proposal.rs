//! Resolves a batch's file into what would run, and decides whether the user must approve it first.

use std::path::{Path, PathBuf};

use brig_base::failure::Kind;
use brig_base::paths::{follow, real_prefix};
use brig_base::{Context, Failure, Result, ResultExt};
use brig_config::batch::{BatchFile, Subject};
use brig_config::brigfile::{self, Brigfile};
use brig_config::document::Document;
use brig_config::profile::{self, Catalog};
use brig_config::settings::{Layer, Purpose};
use brig_plan::approval::{Approval, Change};
use brig_plan::project_session::SUFFIX;
use brig_plan::request::Request;
use brig_plan::session::Session;
use brig_sandbox::Resolved;
use brig_sandbox::approval::{self, Program};
use brig_sandbox::projects;
use brig_state::record::Record;

use crate::state::{self, Batch, Place};

/// A batch as it would run, resolved from its file and put to the user for approval.
pub struct Proposal<'a> {
    pub(crate) context: &'a Context,
    /// The full path of the batch's file.
    pub path: PathBuf,
    pub file: BatchFile,
    /// The project's own session, which need not exist. Each task's session is modelled on it.
    pub session: Session,
    /// The request from which the tasks' plan was resolved.
    pub request: Request,
    pub resolved: Resolved,
    /// The cluster that the batch runs on. `None` for this machine.
    pub cluster: Option<Place>,
    /// What the user is asked to consent to.
    pub approval: Approval,
    /// How this approval differs from the last one that was given. `None` if there has been none.
    pub changes: Option<Vec<Change>>,
    /// Whether the batch needs no approval: its file is the user's own, and any target is approved already.
    is_trusted: bool,
}

impl<'a> Proposal<'a> {
    /// Reads the batch's file at `typed`, and resolves its plan. Reads no secret, and starts nothing. A batch
    /// that has begun stays on the machine or cluster where it began.
    pub fn new(context: &'a Context, typed: &Path, cluster: Option<Place>) -> Result<Proposal<'a>> {
        let path = PathBuf::from_iter(context.cwd.join(typed).components());
        let (mut file, is_users) = read(context, &path)?;
        projects::follow_moves(context, None)?;
        let session = match &file.subject {
            Subject::Agent(agent) => Session::find_here(
                context,
                &Catalog::load(context),
                &format!("{agent}{SUFFIX}"),
                None,
                None,
            )?,
            Subject::Target(name) => Session::of_target(
                context,
                &Brigfile::read(&brigfile::locate(context, None)?)?,
                Some(name),
                None,
            )?,
        };
        projects::inherit_policies(context, &session)?;
        if session.profile().kind() == profile::Kind::Gui {
            return Err(Failure::general(format!(
                "{} has a window, so it cannot run a task",
                session.profile().name
            )));
        }
        for task in file.tasks.iter_mut().filter(|task| task.args.is_empty()) {
            task.args.extend(session.target.iter().flat_map(|own| own.target.spec.args.clone()));
            if task.args.is_empty() {
                return Err(Failure::general(format!(
                    "the task {} has no args, nor has its target",
                    task.name
                )));
            }
        }
        let earlier = Batch::load(context, &file.name)?;
        let cluster = cluster.or_else(|| earlier.as_ref()?.cluster.clone());
        let request = Request {
            purpose: Some(Purpose::Batch),
            settings: Layer {
                image: file.image.clone(),
                mem: file.mem,
                cpus: file.cpus,
                proxy_secrets: cluster.is_some().then_some(true),
                ..Layer::default()
            },
            recorded_home: true,
            ..Request::default()
        };
        let resolved = Resolved::new(context, &session, &request)?;
        resolved.plan.refused.clone().map_or(Ok(()), Err)?;
        let approval = Approval::of_batch(&session, &resolved.plan, &file);
        let changes = brig_state::approval::load(context, &state::key(&file.name))?
            .map(|terms| approval.changes(&terms, true));
        let of_target = || {
            approval::Proposal::new(context, &session, &Request::default(), Program::Agent(None))
        };
        let is_trusted = is_users
            && !is_in_a_project(context, &path, &session)
            && of_target().is_ok_and(|own| own.is_none_or(|own| own.is_approved()));
        let proposal = Proposal {
            context,
            path,
            file,
            session,
            request,
            resolved,
            cluster,
            approval,
            changes,
            is_trusted,
        };
        earlier.iter().try_for_each(|batch| proposal.check_continues(batch))?;
        Ok(proposal)
    }

    /// Whether the batch needs no approval, or an earlier one covers it with no change.
    pub fn is_approved(&self) -> bool {
        self.is_trusted || self.changes.as_ref().is_some_and(Vec::is_empty)
    }

    /// Stores the user's approval. Call this even for a file that needs none yet, since it may need one once
    /// the batch's own guests have had its directory.
    pub fn approve(&mut self) -> Result<()> {
        brig_state::approval::save(
            self.context,
            &state::key(&self.file.name),
            &self.approval.terms,
        )?;
        self.changes = Some(Vec::new());
        Ok(())
    }

    pub(crate) fn check_approved(&self) -> Result<()> {
        self.is_approved()
            .then_some(())
            .ok_or_else(|| Failure::new(Kind::Unapproved, "the batch is not approved"))
    }

    pub(crate) fn project(&self) -> PathBuf {
        self.session.project.clone().unwrap_or_default()
    }

    pub(crate) fn target(&self) -> Option<String> {
        self.session.target.as_ref().map(|own| own.record.name.clone())
    }

    /// The record from which each task's record is made.
    pub(crate) fn origin(&self) -> Record {
        let plan = &self.resolved.plan;
        Record {
            batch: Some(self.file.name.clone()),
            settings: Layer {
                proxy_secrets: plan
                    .record
                    .settings
                    .proxy_secrets
                    .or(plan.settings.proxy_secrets.then_some(true)),
                mem: Some(plan.settings.mem),
                cpus: Some(plan.settings.cpus),
                ..plan.record.settings.clone()
            },
            ..plan.record.clone()
        }
    }

    /// Fails unless this proposal can continue `batch`: it must have the same project, agent, target and cluster.
    pub(crate) fn check_continues(&self, batch: &Batch) -> Result<()> {
        let is_elsewhere = |(asked, own): (&Place, &Place)| {
            asked.context != own.context
                || asked.namespace.is_some() && asked.namespace != own.namespace
        };
        let why = match &batch.cluster {
            _ if batch.project != self.project() => {
                format!("belongs to the project {}", batch.project.display())
            }
            _ if batch.agent != self.session.profile().name || batch.target != self.target() => {
                format!("was begun with {}", batch.target.as_ref().unwrap_or(&batch.agent))
            }
            None if self.cluster.is_some() => "was begun on this machine".into(),
            Some(own) if self.cluster.as_ref().is_none_or(|asked| is_elsewhere((asked, own))) => {
                let namespace = String::from_iter(
                    own.namespace.iter().map(|name| format!(" --namespace {name}")),
                );
                format!("was begun with --kube-context {}{namespace}", own.context)
            }
            _ => return Ok(()),
        };
        let name = &batch.name;
        Err(Failure::general(format!("the batch {name} {why}"))
            .action(format!("give this one another name, or run `brig batch rm {name}`")))
    }
}

/// Whether the batch's file is in the project or in another repository. Such a file needs approval, since
/// whoever wrote the repository chose what it runs, and with which of the user's credentials.
fn is_in_a_project(context: &Context, file: &Path, session: &Session) -> bool {
    let home = real_prefix(&context.dirs.home);
    let places = [real_prefix(file), real_prefix(file.parent().unwrap_or(file))];
    places.iter().any(|place| {
        session.project.iter().any(|project| place.starts_with(project))
            || brigfile::worktree(place).is_some_and(|top| !home.starts_with(top))
    })
}

/// Reads the batch's file. Also returns true if no guest could have written the file, or a link on the way to it.
fn read(context: &Context, path: &Path) -> Result<(BatchFile, bool)> {
    if matches!(path.try_exists(), Ok(false)) {
        return Err(Failure::not_found(format!("there is no file {}", path.display())));
    }
    let reading = format!("read {}", path.display());
    let mut is_planted = false;
    let real = follow(path, &mut |link, _| is_planted |= context.guest_writes(link))
        .or_cannot(&reading)?;
    let is_users = !is_planted && !context.guest_writes(&real);
    let document = match real.parent().zip(real.file_name()).filter(|_| !is_users) {
        Some((directory, name)) => brigfile::read_below(directory, &name.to_string_lossy()),
        None => Document::read(path),
    };
    let file = BatchFile::load(&document.or_cannot(&reading)?);
    Ok((
        file.map_err(|problem| {
            Failure::general(format!("{} does not load: {problem}", path.display()))
        })?,
        is_users,
    ))
}
