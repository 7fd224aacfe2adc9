//! `exposures.json`: remembers which host directories each guest could write, even after its sandbox is removed.

use std::path::{Path, PathBuf};
use std::time::SystemTime;

use brig_base::Format;
use brig_base::exposure::{ANYWHERE, Exposures, Period, micros};
use brig_base::{Context, Notice, Result, files};
use serde::{Deserialize, Serialize};

use crate::record::{self, Record};

const FORMAT: Format =
    Format { version: 1, advice: "check the programs in your projects and delete that file" };
/// Past this many periods, those of one directory are joined and vanished directories forgotten.
const MAX_PERIODS: usize = 2000;

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
struct History {
    periods: Vec<Period>,
}

impl History {
    /// Adds a sandbox that an older release, or the Go brig, booted. With no `record`, it may have
    /// had any directory.
    fn adopt(&mut self, context: &Context, sandbox: &str, record: Option<&Record>) {
        if self.periods.iter().any(|period| period.sandbox == sandbox && period.until.is_none()) {
            return;
        }
        let born = record::directory(context, sandbox).metadata().and_then(|found| found.created());
        let from = born.ok().and_then(|born| born.duration_since(SystemTime::UNIX_EPOCH).ok());
        let directories = record.map_or(vec![ANYWHERE.into()], |record| {
            record.mounted().chain(record.project.clone()).chain([record.home.clone()]).collect()
        });
        self.open(sandbox, directories, from.map_or(0, micros));
    }

    fn open(&mut self, sandbox: &str, directories: Vec<PathBuf>, from: u64) {
        let period = |directory| Period { sandbox: sandbox.into(), directory, from, until: None };
        self.periods.extend(directories.into_iter().filter(|top| top.is_absolute()).map(period));
    }

    fn close(&mut self, is_over: impl Fn(&Period) -> bool) {
        let open = self.periods.iter_mut().filter(|period| period.until.is_none());
        open.filter(|period| is_over(period)).for_each(|period| period.until = Some(now()));
    }

    fn compact(&mut self) {
        self.periods.retain(|period| {
            period.until.is_none() || period.directory.try_exists().unwrap_or(true)
        });
        self.periods
            .sort_by(|one, other| (&one.directory, one.from).cmp(&(&other.directory, other.from)));
        self.periods.dedup_by(|later, earlier| {
            let is_joined =
                later.directory == earlier.directory && later.until.and(earlier.until).is_some();
            earlier.until = earlier.until.max(later.until.filter(|_| is_joined));
            is_joined
        });
    }
}

/// Reads the exposures. If they cannot be read, everything that the user can write counts as exposed.
pub fn load(context: &Context) -> Exposures {
    let known = read(context).and_then(|known| Ok((known, record::sandboxes(context)?)));
    let (mut all, sandboxes) = known.unwrap_or_else(|failure| {
        context.warn(failure.notice.note("until then, brig runs no program that you can write"));
        let period =
            Period { sandbox: String::new(), directory: ANYWHERE.into(), from: 0, until: None };
        (History { periods: vec![period] }, Vec::new())
    });
    all.close(|period| !period.sandbox.is_empty() && !sandboxes.contains(&period.sandbox));
    for sandbox in &sandboxes {
        match Record::load(context, sandbox) {
            Ok(None) => {}
            loaded => all.adopt(context, sandbox, loaded.ok().flatten().as_ref()),
        }
    }
    Exposures { periods: all.periods }
}

/// Notes that the sandbox can write the directories `wanted` from now on. The sandbox must be stopped, and `before` is
/// its last record.
pub fn begin(
    context: &Context,
    sandbox: &str,
    mut wanted: Vec<PathBuf>,
    before: Option<&Record>,
) -> Result<()> {
    // A period whose sandbox has no directory counts as over.
    files::make_private_directory(&record::directory(context, sandbox))?;
    update(context, |all| {
        before.into_iter().for_each(|record| all.adopt(context, sandbox, Some(record)));
        let is_own = |period: &Period| period.sandbox == sandbox && period.until.is_none();
        all.close(|period| is_own(period) && !wanted.contains(&period.directory));
        wanted.retain(|top| {
            !all.periods.iter().any(|period| is_own(period) && period.directory == *top)
        });
        all.open(sandbox, wanted, now());
    })
}

/// Notes that a stopped sandbox is about to be forgotten. A failure only warns, since a full disk
/// must not stop `rm`.
pub fn end(context: &Context, sandbox: &str, record: Option<&Record>) {
    let ended = update(context, |all| {
        if record.is_some() || Record::load(context, sandbox).is_err() {
            all.adopt(context, sandbox, record);
        }
        all.close(|period| period.sandbox == sandbox);
    });
    if let Err(failure) = ended {
        let notice = Notice::new(format!("cannot note what {sandbox} could write"));
        context.warn(notice.note(failure.notice.text));
    }
}

/// Copies the exposures of a project that has moved from `old` to `new`, so that they count at its new path too.
pub fn follow_move(context: &Context, old: &Path, new: &Path) -> Result<()> {
    update(context, |all| {
        let moved = |period: &Period| {
            let directory = new.iter().chain(period.directory.strip_prefix(old).ok()?).collect();
            Some(Period { directory, ..period.clone() })
                .filter(|moved| !all.periods.contains(moved))
        };
        let moved = Vec::from_iter(all.periods.iter().filter_map(moved));
        all.periods.extend(moved);
    })
}

fn update(context: &Context, change: impl FnOnce(&mut History)) -> Result<()> {
    let _lock = files::lock(&path(context).with_extension("lock"), || {})?;
    let before = read(context)?;
    let mut all = before.clone();
    change(&mut all);
    all.close(|period| !record::directory(context, &period.sandbox).exists());
    // Nothing in a guest home that brig made is ever trusted, so its ended periods need not be kept.
    all.periods.retain(|period| {
        period.until.is_none() || !period.directory.starts_with(context.dirs.homes())
    });
    if all.periods.len() > MAX_PERIODS {
        all.compact();
    }
    if all == before { Ok(()) } else { FORMAT.write(&path(context), &all) }
}

fn read(context: &Context) -> Result<History> {
    let path = path(context);
    let stored = FORMAT.read(&path);
    Ok(stored?.unwrap_or(History { periods: Vec::new() }))
}

fn path(context: &Context) -> PathBuf {
    context.dirs.state.join("exposures.json")
}

fn now() -> u64 {
    micros(SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn compacting_joins_the_past_and_keeps_what_is_open() {
        let period = |directory: &str, from, until| Period {
            sandbox: "s".into(),
            directory: directory.into(),
            from,
            until,
        };
        let mut all = History {
            periods: vec![
                period("/usr", 7, None),
                period("/usr", 5, Some(6)),
                period("/usr", 1, Some(2)),
                period("/no/such/place", 1, Some(2)),
                period("/no/such/place", 3, None),
            ],
        };
        all.compact();
        assert_eq!(
            all.periods,
            [
                period("/no/such/place", 3, None),
                period("/usr", 1, Some(6)),
                period("/usr", 7, None)
            ]
        );
    }
}
