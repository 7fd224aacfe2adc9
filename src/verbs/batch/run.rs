//! `brig batch run`.

use std::thread;

use brig_base::{Context, Failure, Notice, Result, ResultExt, text};
use brig_batch::{Place, Proposal, Runner, State, cluster};
use serde_json::json;
use signal_hook::consts::SIGINT;
use signal_hook::iterator::Signals;

use super::board::Board;
use crate::console::{self, Spinner};
use crate::grammar::{Line, flags};
use crate::verbs::approval::{self, Question};
use crate::verbs::{login, plan};

pub fn run(context: &Context, line: &Line) -> Result<u8> {
    let jobs = jobs(line)?;
    let place = place(line)?;
    let mut proposal = Proposal::new(context, line.operand(0).as_ref(), place)?;
    cluster::check_plan(&proposal)?;
    if jobs.is_some() && proposal.cluster.is_some() {
        return Err(Failure::usage("on a cluster, Kubernetes decides how many tasks run at once")
            .action("drop --jobs; a ResourceQuota on the namespace sets a limit"));
    } else if line.has(&flags::BATCH_DRY_RUN) {
        return dry_run(line, &proposal);
    }
    let question = Question {
        asker: format!("The batch {} of {}", proposal.file.name, proposal.path.display()),
        approval: &proposal.approval,
        is_approved: proposal.is_approved(),
        body: &|| describe(&proposal),
        changes: proposal.changes.as_deref().unwrap_or_default(),
        remark: String::new(),
        more_flags: "",
    };
    approval::ask(line, line.value(&flags::APPROVE_BATCH), &question)?;
    proposal.approve()?;
    let session = &proposal.session;
    let name = &proposal.file.name;
    if proposal.cluster.is_none() {
        brig_sandbox::login::offer(
            context,
            session,
            &proposal.request,
            &Spinner,
            &login::run_login,
        )?;
    }

    let runner = Runner::begin(&proposal, &Spinner)?;
    let batch = &runner.batch;
    let rows = runner.rows()?;
    let left = rows.iter().filter(|row| !row.state.is_finished()).count();
    if runner.is_resumed {
        let taken = console::local_time(batch.created);
        let tasks = text::counted(left, "task");
        context.warn(match left {
            0 => Notice::new(format!("every task of {name} has finished"))
                .action(format!("to begin anew, first `brig batch rm {name}`")),
            _ => {
                Notice::new(format!("going on with {tasks} of {name}, on its snapshot of {taken}"))
            }
        });
    }
    tell_on_interrupt(name)?;
    let board = Board::new(rows, line.is_quiet());
    let observer = |row| board.update(row);
    board.show_during(|| match batch.cluster {
        Some(_) => runner.run_on_cluster(&board, &observer),
        None => runner.run_here(
            jobs.map_or_else(|| brig_batch::default_jobs(&proposal.resolved.plan), Ok)?,
            &observer,
        ),
    })?;
    let rows = runner.rows()?;
    super::conclude(line, batch, &rows)?;
    Ok(rows.iter().any(|row| row.state != State::Passed).into())
}

fn jobs(line: &Line) -> Result<Option<usize>> {
    let parse = |text: &str| {
        let jobs = text.parse().ok().filter(|jobs| *jobs > 0);
        jobs.ok_or_else(|| {
            Failure::usage(format!("--jobs takes a whole number above 0, not {text:?}"))
        })
    };
    line.value(&flags::JOBS).map(parse).transpose()
}

fn place(line: &Line) -> Result<Option<Place>> {
    let namespace = line.value(&flags::NAMESPACE).map(String::from);
    match line.value(&flags::KUBE_CONTEXT) {
        Some(name) => Ok(Some(Place { context: name.into(), namespace })),
        None if namespace.is_some() => Err(Failure::usage("--namespace needs --kube-context")),
        None => Ok(None),
    }
}

fn describe(proposal: &Proposal<'_>) -> String {
    let plan = plan::render(&proposal.resolved.plan, None);
    let mut text = format!("Each task gets a session of its own, made after this one:\n\n{plan}\n");
    for (task, lines) in proposal.approval.tasks() {
        text += &format!(
            "{task}\n{}",
            String::from_iter(lines.iter().map(|line| format!("  {line}\n")))
        );
    }
    format!("{text}\nAPPROVAL  {}\n", proposal.approval.digest())
}

fn dry_run(line: &Line, proposal: &Proposal<'_>) -> Result<u8> {
    if proposal.cluster.is_none() {
        let file = &proposal.file;
        let approval = proposal.approval.digest();
        let data = json!({"name": file.name, "tasks": file.tasks, "plan": proposal.resolved.plan, "approval": approval});
        return console::conclude(line, describe(proposal), "BatchPlan", data);
    }
    let manifests = cluster::manifests(proposal)?;
    if line.has(&flags::JSON) {
        console::print_document(&json!({"apiVersion": "v1", "kind": "List", "items": manifests}))?;
    } else {
        console::print(
            serde_saphyr::to_string_multiple(&manifests).or_cannot("write the manifests")?,
        )?;
    }
    Ok(0)
}

/// Arranges for Ctrl-C to print that the tasks outlive this command, since the user would not expect that.
fn tell_on_interrupt(name: &str) -> Result<()> {
    let mut signals = Signals::new([SIGINT]).or_cannot("watch for Ctrl-C")?;
    let notice = Notice::new("the tasks that have begun go on")
        .action("the same command takes the batch up again")
        .action(format!("`brig batch stop {name}` ends them"));
    thread::spawn(move || {
        signals.forever().next();
        console::freeze_live();
        console::error(&notice);
        signal_hook::low_level::emulate_default_handler(SIGINT).or_log("end on Ctrl-C");
    });
    Ok(())
}
