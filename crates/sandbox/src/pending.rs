//! The changes that a sandbox under `--review` holds, which no verb may lose by the way.

use brig_base::text::counted;
use brig_base::{Context, Failure, Notice, Result};
use brig_plan::Plan;
use brig_review::Review;
use brig_runtime::Runtime;

/// What would be lost with the sandbox. Changes that cannot be read count.
pub fn describe(context: &Context, sandbox: &str) -> Option<String> {
    let list = |review: Review| {
        let files = review.changes(context, &[])?.files.len();
        let parts = [
            (files > 0).then(|| counted(files, "changed file")),
            (!review.new_refs(context)?.is_empty()).then(|| "new commits".into()),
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

pub fn check_none(context: &Context, sandbox: &str, reference: &str) -> Result<()> {
    describe(context, sandbox).map_or(Ok(()), |pending| {
        let failure = Failure::general(format!("{reference} has {pending} pending"));
        Err(failure
            .action(format!("first run `brig apply {reference}` or `brig discard {reference}`")))
    })
}

/// Begins or ends the review that the plan asks for. A layer belongs to one project, and is given
/// up only when nothing in it is pending.
pub fn prepare(context: &Context, runtime: &dyn Runtime, plan: &Plan) -> Result<()> {
    let (wanted, kept) = (
        brig_runtime::review::planned(context, plan),
        brig_runtime::review::stored(context, &plan.sandbox)?,
    );
    if kept == wanted {
        return Ok(());
    } else if let Some(kept) = kept {
        let check = || check_none(context, &plan.sandbox, &plan.record.reference().to_string());
        check()?;
        context.warn(
            Notice::new(format!("the review of {} ends", plan.sandbox))
                .note("commands that are attached to it are cut off"),
        );
        runtime.stop(&plan.sandbox)?;
        check()?;
        kept.delete()?;
    }
    wanted.map_or(Ok(()), |review| review.save())
}

pub fn remind(context: &Context, plan: &Plan) {
    let reference = plan.record.reference();
    if let Some(pending) = describe(context, &plan.sandbox) {
        context.warn(Notice::new(format!("{reference} has {pending} pending")).action(format!(
            "`brig diff {reference}` shows them, and `brig apply {reference}` takes them"
        )));
    }
}
