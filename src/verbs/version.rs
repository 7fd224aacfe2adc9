//! `brig version`.

use brig_base::json::is_default;
use brig_base::{Context, Result};
use serde::Serialize;

use crate::console;
use crate::grammar::{Line, flags};

/// Which build of brig this is, as `brig version --json` prints it.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Build {
    pub version: &'static str,
    #[serde(skip_serializing_if = "is_default")]
    pub commit: &'static str,
    #[serde(skip_serializing_if = "is_default")]
    commit_time: &'static str,
    modified: bool,
    /// This field is always empty. It is there because scripts written for the Go brig may read it.
    go_version: &'static str,
    pub os: &'static str,
    pub arch: &'static str,
    rust_version: &'static str,
}

impl Build {
    /// Describes this program. The system and the architecture have Go's names, as the Go brig printed them.
    pub fn current() -> Build {
        Build {
            version: env!("BUILD_VERSION"),
            commit: env!("BUILD_COMMIT"),
            commit_time: env!("BUILD_COMMIT_TIME"),
            modified: env!("BUILD_VERSION").ends_with("+dirty"),
            go_version: "",
            os: if cfg!(target_os = "macos") { "darwin" } else { std::env::consts::OS },
            arch: if cfg!(target_arch = "aarch64") { "arm64" } else { "amd64" },
            rust_version: env!("BUILD_RUST"),
        }
    }

    /// The build as one line of text.
    pub fn line(&self) -> String {
        let origin = [self.commit.get(..7), self.commit_time.get(..10)].into_iter().flatten();
        let origin: String = origin.map(|part| format!("{part}, ")).collect();
        format!("{} ({origin}rust{}, {}/{})", self.version, self.rust_version, self.os, self.arch)
    }
}

pub fn run(_: &Context, line: &Line) -> Result<u8> {
    match line.has(&flags::JSON) {
        true => console::print_report("Version", Build::current())?,
        false => console::print(format!("brig {}", Build::current().line()))?,
    }
    Ok(0)
}
