//! The pending changes of a sandbox under `--review`, which no verb may lose as a side effect.

use brig_base::text::counted;
use brig_base::{Context, Failure, Notice, Result};
use brig_plan::Plan;
use brig_review::Review;
use brig_runtime::Runtime;
use brig_state::record::Record;

use crate::protected;

/// Describes what is pending in the sandbox, as in "2 changed files and new commits". Returns `None` if
/// nothing is. Changes that cannot be read count as pending.
pub fn describe(context: &Context, sandbox: &str) -> Option<String> {
    describe_with(context, sandbox, true)
}

/// As [`describe`], but protected files count only if `counts_protected`. They are set aside when their
/// review ends, so they need not keep it from ending.
fn describe_with(context: &Context, sandbox: &str, counts_protected: bool) -> Option<String> {
    let list = |review: Review| {
        let changes = review.changes(context, &[])?;
        let files =
            changes.files.len() - if counts_protected { 0 } else { changes.protected.len() };
        let parts = [
            (files > 0).then(|| counted(files, "changed file")),
            (!review.new_refs(context)?.is_empty()).then(|| "new commits".into()),
            (review.new_lfs_objects()? > 0).then(|| "Git LFS objects".into()),
        ];
        let parts = parts.into_iter().flatten().chain(review.untransferable(context)?);
        Ok(parts.collect::<Vec<_>>().join(" and "))
    };
    match brig_runtime::review::stored(context, sandbox).transpose()?.and_then(list) {
        Ok(listed) => Some(listed).filter(|listed| !listed.is_empty()),
        Err(Failure { notice, .. }) => {
            Some(format!("changes that cannot be read ({})", notice.text))
        }
    }
}

/// Fails if the sandbox's review has changes pending, other than those of protected files.
pub fn check_none(context: &Context, sandbox: &str, reference: &str) -> Result<()> {
    describe_with(context, sandbox, false).map_or(Ok(()), |pending| {
        let failure = Failure::general(format!("{reference} has {pending} pending"))
            .because(brig_base::failure::Reason::PendingChanges);
        Err(failure
            .action(format!("first run `brig apply {reference}` or `brig discard {reference}`")))
    })
}

/// Whether this plan ends the sandbox's review of protected files. The sandbox must be stopped for that.
pub(crate) fn ends_partial_review(context: &Context, plan: &Plan) -> bool {
    let kept = brig_runtime::review::stored_of_any_kind(context, &plan.sandbox).ok().flatten();
    let wanted = brig_runtime::review::planned(context, plan);
    kept.is_some_and(|kept| {
        kept.is_protected_only && wanted.is_none_or(|wanted| !wanted.has_project_of(&kept))
    })
}

/// Begins or ends the review that the plan asks for. A layer belongs to one project, and is given
/// up only when nothing in it is pending.
pub fn prepare(context: &Context, runtime: &dyn Runtime, plan: &Plan) -> Result<()> {
    let wanted = brig_runtime::review::planned(context, plan);
    let kept = brig_runtime::review::stored_of_any_kind(context, &plan.sandbox)?;
    let is_kept = kept == wanted;
    if let Some(kept) =
        kept.filter(|kept| wanted.as_ref().is_none_or(|wanted| !wanted.has_project_of(kept)))
    {
        let check = || check_none(context, &plan.sandbox, &plan.record.reference().to_string());
        check()?;
        if !kept.is_protected_only {
            context.warn(
                Notice::new(format!("the review of {} ends", plan.sandbox))
                    .note("commands that are attached to it are cut off"),
            );
        }
        runtime.stop(&plan.sandbox)?;
        check()?;
        protected::set_aside(context, &plan.sandbox, &kept);
        kept.delete()?;
    }
    let Some(review) = wanted else { return Ok(()) };
    (!is_kept).then(|| review.save()).transpose()?;
    protected::prepare(context, runtime, plan, &review)
}

/// Runs `boot` while another thread scans the review's base, since in a large project the two take about as long.
pub fn with_base<T>(
    context: &Context,
    runtime: &dyn Runtime,
    plan: &Plan,
    boot: impl FnOnce() -> Result<T>,
) -> Result<T> {
    let (Some(review), Some(reviews)) = (
        brig_runtime::review::planned(context, plan).filter(|_| plan.settings.review),
        runtime.reviews(),
    ) else {
        return boot();
    };
    let (booted, is_new) = std::thread::scope(|scope| {
        let taking = scope.spawn(|| review.prepare_base(context));
        (boot(), taking.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
    });
    let booted = booted?;
    match is_new {
        Ok(true) => reviews.discard(&plan.sandbox, &review, &[])?,
        Ok(false) => {}
        Err(failure) if review.snapshot => return Err(failure),
        // A full disk must not keep the user from their work.
        Err(failure) => context
            .warn(failure.notice.note("until that is mended, edits on both sides may not merge")),
    }
    Ok(booted)
}

/// Warns the user if the sandbox has changes pending.
pub fn remind(context: &Context, record: &Record) {
    let reference = record.reference();
    if let Some(pending) = describe(context, &record.sandbox) {
        context.warn(Notice::new(format!("{reference} has {pending} pending")).action(format!(
            "`brig diff {reference}` shows them, and `brig apply {reference}` takes them"
        )));
    }
}
