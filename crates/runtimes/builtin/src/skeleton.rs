//! The skeleton: the files that every guest gets afresh at each boot, as a read-only layer of its root.

use std::path::Path;

use brig_plan::Plan;
use brig_plan::layout::{SETUP_PROJECT, usual_place};
use brig_protocol::{CA_BUNDLES, Entry, HOST_PROGRAMS, SPARE_CAS};

pub const DEFAULT_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";

/// The variable that holds a copy of the `PATH` that brig has added to, for a login script to put back.
pub const TOOLS_PATH: &str = "BRIG_PATH";

/// The entries that a guest gets whatever its image: the network's files, and the links that the plan calls for.
pub fn common(plan: &Plan, hostname: &str, online: bool) -> Vec<Entry> {
    let mut hosts = format!("127.0.0.1 localhost\n::1 localhost\n127.0.1.1 {hostname}\n");
    let mut resolver = String::new();
    if online {
        hosts += &format!("{} {}\n", brig_gateway::HOST, brig_gateway::HOST_NAME);
        resolver = format!("nameserver {}\n", brig_gateway::ROUTER);
    }
    let mut entries = vec![
        file("/etc/hostname", format!("{hostname}\n")),
        file("/etc/hosts", hosts),
        file("/etc/resolv.conf", resolver),
    ];
    // The project's mount point is in the skeleton and not on the disk, so that an earlier project leaves no
    // empty directory behind.
    entries.extend(
        plan.project.iter().map(|project| Entry::Directory { path: project.guest.clone() }),
    );
    let expected_project =
        plan.git_directory.iter().flat_map(|git| &git.expected_project).zip(&plan.project);
    entries.extend(expected_project.map(|(expected, project)| link(expected, &project.guest)));
    let blank = plan.host_tools.iter().flat_map(|tools| &tools.blank);
    entries.extend(blank.filter_map(|path| Some(file(path.to_str()?, ""))));
    if let Some(project) = plan.project.as_ref().filter(|_| plan.settings.same_path) {
        let usual = usual_place(&project.host);
        let mut taken = plan
            .mounts
            .iter()
            .chain([project])
            .chain(plan.git_directory.iter().map(|git| &git.mount));
        let is_taken = taken.any(|mount| Path::new(&mount.guest).starts_with(&usual));
        entries.extend((!is_taken).then(|| link(&usual, &project.guest)));
    }
    let set_up = plan
        .project
        .iter()
        .filter(|project| !plan.setup().is_empty() && project.guest != SETUP_PROJECT);
    entries.extend(set_up.map(|project| link(SETUP_PROJECT, &project.guest)));
    let agent = &plan.agent_mounts;
    entries.extend(
        agent
            .programs
            .iter()
            .map(|(name, program)| link(&format!("{}/{name}", HOST_PROGRAMS), program)),
    );
    entries.extend(agent.links.iter().map(|(path, target)| link(path, target)));
    entries
}

/// The agent's managed settings, and the package managers' settings that lie outside the home.
pub fn of_accounts(plan: &Plan) -> Vec<Entry> {
    let managed = plan.managed.files.iter().map(|(path, (bytes, is_program))| match is_program {
        true => Entry::Program { path: path.clone(), content: bytes.clone().into() },
        false => file(path, &bytes[..]),
    });
    managed
        .chain(plan.registries.system_files.iter().map(|(path, text)| file(path, &**text)))
        .collect()
}

/// A login script that restores the image's PATH, which most images' `/etc/profile` resets.
pub fn keep_path(environment: &[String]) -> Option<Entry> {
    let path = environment.iter().rev().find_map(|entry| entry.strip_prefix("PATH="))?;
    let path = format!("'{}'", path.replace('\'', r"'\''"));
    let script = format!(
        "case :$PATH: in *:{path}:*) ;; *) PATH={path}:$PATH ;; esac\nPATH=${{{TOOLS_PATH}:-$PATH}}\n"
    );
    Some(file("/etc/profile.d/00-brig-path.sh", script))
}

/// The files that give an image the extra `certificates`, and a spare copy of the host's CA bundle.
pub fn anchors(certificates: &[String]) -> Vec<Entry> {
    if certificates.is_empty() {
        return Vec::new();
    }
    let spare = CA_BUNDLES.iter().find_map(|bundle| std::fs::read(bundle).ok()).unwrap_or_default();
    // Certificates in this directory survive `update-ca-certificates`, which apt runs.
    vec![
        file("/usr/local/share/ca-certificates/brig-host.crt", certificates.concat()),
        file(SPARE_CAS, spare),
    ]
}

pub fn file(path: &str, content: impl Into<Vec<u8>>) -> Entry {
    Entry::File { path: path.into(), content: content.into().into() }
}

pub fn link(path: &str, target: &str) -> Entry {
    Entry::Link { path: path.into(), target: target.into() }
}
