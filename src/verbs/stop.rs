//! `brig stop`.

use brig_base::progress::Progress;
use brig_base::{Context, Result};
use brig_plan::session::Session;

use crate::console::Spinner;
use crate::grammar::Line;
use crate::runtimes::Choice;
use crate::{launch, target};

pub fn run(context: &Context, line: &Line) -> Result<u8> {
    let (session, _, choice) = target::existing(context, line, &target::request(line)?)?;
    halt(context, &session, &choice).map(|()| 0)
}

pub fn halt(context: &Context, session: &Session, choice: &Choice<'_>) -> Result<()> {
    let (runtime, spinner) = (choice.runtime()?, Spinner);
    let _lock = launch::lock(context, &session.sandbox, &spinner)?;
    spinner.stage(&format!("stopping {}", session.sandbox));
    runtime.stop(&session.sandbox)
}
