//! The host's time zone, however the host sets it.

use std::fs::File;
use std::path::{Path, PathBuf};

use brig_base::{Context, files};
use brig_protocol::Entry;
use serde::{Deserialize, Serialize};

use crate::skeleton::{file, link};

const DATABASE: &str = "/usr/share/zoneinfo";
const LOCAL: &str = "/etc/localtime";
const MAX_SIZE: usize = 256 << 10;

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct TimeZone {
    /// The zone's name, such as `Asia/Tokyo`.
    name: Option<String>,
    /// The zone's POSIX rule, such as `JST-9`, which needs no database.
    rule: String,
    /// The content of the zone's file.
    #[serde(skip)]
    data: Option<Vec<u8>>,
}

impl TimeZone {
    pub fn of_host(context: &Context) -> TimeZone {
        let setting = context.var("TZ").unwrap_or(LOCAL.into());
        let database = context.path("TZDIR").unwrap_or(DATABASE.into());
        let path = database.join(setting.trim_start_matches(':'));
        let Some(data) = read(&path) else {
            let rule = context.var("TZ").unwrap_or("UTC0".into());
            return TimeZone { rule, ..TimeZone::default() };
        };
        // If `/etc/localtime` is a copy and not a link, `/etc/timezone` holds the zone's name.
        let noted =
            || files::read_text("/etc/timezone".as_ref()).map(|name| database.join(name.trim()));
        let paths = [Some(path.clone()), path.read_link().ok(), path.canonicalize().ok(), noted()];
        let is_it = |name: &String| read(&database.join(name)).as_ref() == Some(&data);
        let name =
            paths.into_iter().flatten().filter_map(|path| name_in(&path, &database)).find(is_it);
        // The file ends with the rule for the present, on a line of its own.
        let rule = data.rsplit(|byte| *byte == b'\n').nth(1).unwrap_or_default();
        TimeZone { name, rule: String::from_utf8_lossy(rule).replace('\0', ""), data: Some(data) }
    }

    /// The skeleton's files for this zone. `/etc/localtime` is a link where the name is known, since Node and
    /// Java take the zone's name from the link.
    pub fn entries(&self) -> Vec<Entry> {
        match (&self.name, &self.data) {
            (Some(name), Some(data)) => {
                let path = format!("{DATABASE}/{name}");
                vec![
                    file(&path, data.clone()),
                    link(LOCAL, &path),
                    file("/etc/timezone", format!("{name}\n")),
                ]
            }
            (None, Some(data)) => vec![file(LOCAL, data.clone())],
            _ => Vec::new(),
        }
    }

    /// `TZ` for a command, unless the guest's files already say this zone.
    pub fn variable(&self, booted: &TimeZone, has_host_usr: bool) -> Option<String> {
        let is_booted = (&self.name, &self.rule) == (&booted.name, &booted.rule);
        match &self.name {
            _ if is_booted && (self.data.is_some() || self.rule == "UTC0") => None,
            Some(name) if has_host_usr => Some(name.clone()),
            _ => Some(self.rule.clone()),
        }
    }
}

/// Reads a zone's file. Returns `None` for any other file, since `TZ` may point anywhere.
fn read(path: &Path) -> Option<Vec<u8>> {
    let file = path.is_file().then(|| File::open(path).ok())??;
    files::read_limited(file, MAX_SIZE).ok().filter(|data| data.starts_with(b"TZif"))
}

fn name_in(path: &Path, database: &Path) -> Option<String> {
    let below: PathBuf = path.iter().skip_while(|part| *part != "zoneinfo").skip(1).collect();
    let name = path.strip_prefix(database).unwrap_or(&below).to_str()?;
    (!name.is_empty() && !name.contains("..")).then(|| name.to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn zone(setting: &str) -> TimeZone {
        let variables = [("HOME".into(), "/nonexistent".into()), ("TZ".into(), setting.into())];
        TimeZone::of_host(
            &Context::new(variables, "/".into(), Box::new(drop), |_| Default::default()).unwrap(),
        )
    }

    #[test]
    fn each_way_to_name_a_zone_gives_it() {
        let scratch = tempfile::tempdir().unwrap();
        let [linked, copied] = ["linked", "copied"].map(|name| scratch.path().join(name));
        std::os::unix::fs::symlink("/usr/share/zoneinfo/Asia/Tokyo", &linked).unwrap();
        std::fs::copy(&linked, &copied).expect("the tests need tzdata");
        for setting in [
            "Asia/Tokyo",
            ":Asia/Tokyo",
            "/usr/share/zoneinfo/Asia/Tokyo",
            linked.to_str().unwrap(),
        ] {
            assert_eq!(zone(setting).name.as_deref(), Some("Asia/Tokyo"), "{setting}");
        }
        for setting in ["Asia/Tokyo", "JST-9", copied.to_str().unwrap()] {
            assert_eq!(zone(setting).variable(&zone("UTC"), false).as_deref(), Some("JST-9"));
        }
        assert_eq!(zone("Asia/Tokyo").variable(&zone("Asia/Tokyo"), true), None);
        assert!(zone("/etc/passwd").entries().is_empty());
    }
}
