//! The log of what a held command wrote.

use std::io;
use std::path::Path;
use std::sync::Arc;

use brig_base::capped_log::CappedLog;
use brig_base::mask::{Masker, Patterns};
use brig_protocol::Sensitive;

const MAX_SIZE: u64 = 16 << 20;

/// A log of limited size for a held command's output, in which credentials are masked.
pub struct OutputLog {
    file: CappedLog,
    values: Vec<Sensitive>,
    masker: Masker,
    /// The last error in writing, which means that some of the output is missing.
    failure: Option<io::Error>,
}

impl OutputLog {
    pub fn create(path: &Path) -> io::Result<OutputLog> {
        let file = CappedLog::open(path, MAX_SIZE)?;
        let masker = Masker::new(patterns(&[]));
        Ok(OutputLog { file, values: Vec::new(), masker, failure: None })
    }

    /// Adds values to mask. Earlier values stay masked, since the command may still have them.
    pub fn mask(&mut self, mut values: Vec<Sensitive>) {
        values.retain(|new| self.values.iter().all(|old| old.0 != new.0));
        self.values.extend(values);
        self.masker.set_patterns(patterns(&self.values));
    }

    /// Appends masked output. An error is kept for [`OutputLog::finish`], so that a full disk does not hold
    /// up the command.
    pub fn write(&mut self, bytes: &[u8]) {
        self.failure = self.file.append(&self.masker.feed(bytes)).err().or(self.failure.take());
    }

    /// Writes what the masker still holds back. Fails if any of the output could not be logged.
    pub fn finish(&mut self) -> io::Result<()> {
        let last = std::mem::replace(&mut self.masker, Masker::new(patterns(&[]))).finish();
        self.file.append(&last).and(self.failure.take().map_or(Ok(()), Err))
    }
}

fn patterns(values: &[Sensitive]) -> Arc<Patterns> {
    Arc::new(Patterns::of(values.iter().map(|value| &value.0[..])))
}
