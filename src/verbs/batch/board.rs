//! Shows a batch while it runs: a live table on a terminal, and else a line for each change.

use std::sync::Mutex;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::Duration;

use brig_base::Notice;
use brig_base::progress::Progress;
use brig_base::sync::locked;
use brig_batch::{Row, State};
use indexmap::IndexMap;

use super::rows;
use crate::console::{self, Spinner};

const FRAME: Duration = Duration::from_millis(250);

/// The progress display of a running batch, with a row for each task.
pub struct Board {
    rows: Mutex<IndexMap<String, Row>>,
    stage: Mutex<String>,
    is_quiet: bool,
}

impl Board {
    pub fn new(rows: Vec<Row>, is_quiet: bool) -> Board {
        Board {
            rows: Mutex::new(rows.into_iter().map(|row| (row.task.clone(), row)).collect()),
            stage: Mutex::default(),
            is_quiet,
        }
    }

    /// Replaces a task's row. When there is no live table, it logs a change of the task's state or detail.
    pub fn update(&self, row: Row) {
        let mut all = locked(&self.rows);
        if all.get(&row.task).is_none_or(|old| (old.state, &old.detail) != (row.state, &row.detail))
        {
            self.log(&rows::line(&row));
        }
        all.insert(row.task.clone(), row);
    }

    fn log(&self, text: &str) {
        if !console::shows_progress() && !self.is_quiet {
            console::error(&Notice::new(text));
        }
    }

    /// Runs `work`, and on a terminal redraws the live table until it returns.
    pub fn show_during<T>(&self, work: impl FnOnce() -> T) -> T {
        let _clears = Spinner;
        let (working, ended) = mpsc::channel::<()>();
        thread::scope(|scope| {
            scope.spawn(move || {
                while console::shows_progress()
                    && ended.recv_timeout(FRAME) == Err(RecvTimeoutError::Timeout)
                {
                    console::show_live(&self.frame(console::terminal_size().unwrap_or((24, 80))));
                }
            });
            let _working = working;
            work()
        })
    }

    /// Renders the live table for a terminal of this size. If not all tasks fit, the active ones come first, and
    /// those that wait or have passed come last.
    fn frame(&self, (height, width): (usize, usize)) -> String {
        let all = locked(&self.rows);
        let mut shown = Vec::from_iter(all.values());
        let room = height.saturating_sub(5).max(1);
        if shown.len() > room {
            shown.sort_by_key(|row| {
                (!row.state.is_active(), row.state == State::Passed, row.state == State::Waiting)
            });
            shown.truncate(room);
        }
        let mut cells = rows::cells(&shown);
        for (cells, row) in cells.iter_mut().skip(1).zip(&shown) {
            cells.extend(row.detail.iter().map(|detail| detail.replace('\n', " ")));
        }
        let table = console::table(&cells, "  ", &[]);
        let lines = table
            .lines()
            .map(|line| String::from_iter(line.chars().take(width.saturating_sub(1))) + "\n");
        // An unfinished task's detail is repeated after the summary, since the table may have no room for it.
        let reason =
            all.values().filter(|row| !row.state.is_finished()).find_map(|row| row.detail.clone());
        let stage = Some(locked(&self.stage).clone()).filter(|stage| !stage.is_empty());
        let news = String::from_iter(
            stage.or(reason).map(|text| format!("; {}", text.replace('\n', " "))),
        );
        format!(
            "{}{}{news:.most$}",
            String::from_iter(lines),
            rows::summary(all.values()),
            most = width.min(200) * 2
        )
    }
}

impl Progress for Board {
    fn stage(&self, text: &str) {
        *locked(&self.stage) = text.into();
    }

    fn announce(&self, text: &str) {
        self.log(text);
        self.stage(text);
    }

    fn remark(&self, notice: Notice) {
        Spinner.remark(notice);
    }

    fn detail(&self, text: &str) {
        Spinner.detail(text);
    }

    fn confirm(&self, question: &str) -> Option<bool> {
        Spinner.confirm(question)
    }
}
