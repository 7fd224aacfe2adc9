//! `brig stop`.

use brig_plan::record::Record;
use brig_plan::resolve::{Request, check_published};
use brig_plan::session::Session;
use brig_plan::{Context, Failure, Notice, Result};
use brig_runtime::Progress;

use crate::console::Spinner;
use crate::grammar::Line;
use crate::runtimes::Choice;
use crate::{launch, target};

pub fn run(context: &Context, line: &Line) -> Result<u8> {
    let (session, _, choice) = existing(context, line, &target::request(line)?)?;
    halt(context, &session, &choice).map(|()| 0)
}

pub fn halt(context: &Context, session: &Session, choice: &Choice<'_>) -> Result<()> {
    let (runtime, spinner) = (choice.runtime()?, Spinner);
    let _lock = launch::lock(context, &session.sandbox, &spinner)?;
    spinner.stage(&format!("stopping {}", session.sandbox));
    runtime.stop(&session.sandbox)
}

/// The session of a verb that boots nothing. A record that cannot be read stops a run, but must
/// not stand in the way of ending one.
pub fn existing<'a>(
    context: &'a Context,
    line: &Line,
    request: &Request,
) -> Result<(Session, Option<Record>, Choice<'a>)> {
    let session = target::session(context, line)?;
    let (record, choice) = owned(context, &session, request)?;
    Ok((session, record, choice))
}

pub fn owned<'a>(
    context: &'a Context,
    session: &Session,
    request: &Request,
) -> Result<(Option<Record>, Choice<'a>)> {
    let record = match session.record(context) {
        Ok(record) => {
            check_published(session.profile(), request, &record.clone().unwrap_or_default())?;
            record
        }
        Err(failure) => {
            context.warn(Notice::new(failure.notice.text));
            None
        }
    };
    if let Some(owner) =
        record.as_ref().map(Record::reference).filter(|r| *r != session.reference())
    {
        let failure = Failure::not_found(format!("no sandbox for {}", session.reference()));
        return Err(failure.note(format!("{} belongs to {owner}", session.sandbox)));
    }
    let choice = Choice::make(context, Some(session.profile()), record.as_ref())?;
    Ok((record, choice))
}

pub fn no_sandbox(reference: &str) -> Failure {
    Failure::not_found(format!("no sandbox for {reference}"))
        .action(format!("start it with `brig run {reference}`"))
}
