//! `brig batch`.

mod board;
pub mod pod;
mod rows;
mod run;

use brig_base::{Context, Result, text};
use brig_batch::{Batch, Row, cluster};
use serde_json::json;

pub use self::run::run;
use crate::console::{self, Spinner};
use crate::grammar::{Line, flags};

pub fn status(context: &Context, line: &Line) -> Result<u8> {
    let batch = Batch::open(context, line.operand(0))?;
    let rows = cluster::status(context, &batch, &Spinner)?;
    conclude(line, &batch, &rows)
}

fn conclude(line: &Line, batch: &Batch, all: &[Row]) -> Result<u8> {
    let text = format!("{}{}: {}", rows::table(all), batch.name, rows::summary(all));
    console::conclude(line, text, "Batch", rows::describe(batch, all))
}

pub fn ls(context: &Context, line: &Line) -> Result<u8> {
    let mut table =
        vec![["NAME", "CREATED", "WHERE", "TASKS", "PROJECT"].map(String::from).to_vec()];
    let mut described = Vec::new();
    for name in Batch::names(context)? {
        let read = Batch::open(context, &name).and_then(|batch| Ok((batch.rows(context)?, batch)));
        let Ok((all, batch)) = read.map_err(|failure| context.warn(failure.notice)) else {
            continue;
        };
        let place = batch.cluster.as_ref().map_or("here".into(), |place| place.context.clone());
        table.push(vec![
            name,
            console::local_time(batch.created),
            place,
            rows::summary(&all),
            batch.project.display().to_string(),
        ]);
        described.push(rows::describe(&batch, &all));
    }
    console::conclude(
        line,
        console::table(&table, "  ", &[]),
        "BatchList",
        json!({"batches": described}),
    )
}

pub fn stop(context: &Context, line: &Line) -> Result<u8> {
    let name = line.operand(0);
    brig_batch::stop(context, &Batch::open(context, name)?, &Spinner)?;
    let batch = Batch::open(context, name)?;
    conclude(line, &batch, &batch.rows(context)?)
}

pub fn rm(context: &Context, line: &Line) -> Result<u8> {
    let name = line.operand(0);
    let count = brig_batch::remove(
        context,
        &Batch::open(context, name)?,
        line.has(&flags::EVEN_IF_PENDING),
        &Spinner,
    )?;
    let text = format!("removed the batch {name}, and {}", text::counted(count, "session"));
    console::conclude(line, text, "BatchRemoved", json!({"name": name, "sessions": count}))
}
