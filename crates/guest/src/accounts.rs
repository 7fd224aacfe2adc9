//! Adds the host's system accounts to a root whose own `passwd` or `group` hides the host's.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::Path;

/// Appends the host's accounts to each account file in `root` that lacks them. `own` are the layers that may
/// have their own copy of such a file, `from` is the host's layer, and `root` is the mounted overlay.
pub fn merge(own: &[&str], from: &str, root: &str) -> io::Result<()> {
    for (name, has_ids) in [("etc/passwd", true), ("etc/group", true), ("etc/shadow", false)] {
        let [hosts, merged] = [from, root].map(|top| Path::new(top).join(name));
        if own.iter().any(|layer| Path::new(layer).join(name).is_file()) {
            let lines =
                missing(&fs::read_to_string(&merged)?, &fs::read_to_string(hosts)?, has_ids);
            if !lines.is_empty() {
                File::options().append(true).open(merged)?.write_all(lines.as_bytes())?;
            }
        }
    }
    Ok(())
}

/// The lines of `hosts` whose name and id are both free in `own`.
fn missing(own: &str, hosts: &str, has_ids: bool) -> String {
    let is_free = |line: &&str| {
        let is_same =
            |other: &str, field: usize| other.split(':').nth(field) == line.split(':').nth(field);
        !own.lines().any(|other| is_same(other, 0) || has_ids && is_same(other, 2))
    };
    let lines: String = hosts.split_inclusive('\n').filter(is_free).collect();
    if lines.is_empty() || own.ends_with('\n') { lines } else { format!("\n{lines}") }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_account_is_added_unless_its_name_or_id_is_taken() {
        let hosts = "root:x:0:\nman:x:6:\ndb:x:100:\nweb:x:33:\n";
        assert_eq!(missing("root:x:0:\nmine:x:100:\nweb:x:999:", hosts, true), "\nman:x:6:\n");
        assert_eq!(missing(hosts, hosts, true), "");
    }
}
