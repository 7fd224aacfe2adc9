//! The Brigfile that `brig init` writes. The project's files are hostile, so their text is only ever quoted.

mod devcontainer;
mod lock_files;

use std::path::Path;

use brig_base::json::API_VERSION;

use super::schema::TargetSpec;
use crate::document::scalar;

/// A first Brigfile for a project, made from its lock files and its `devcontainer.json`.
pub struct Starter {
    pub text: String,
    /// The files that it was made from.
    pub sources: Vec<String>,
    /// What those files ask for that the Brigfile lacks, each with the reason.
    pub left_out: Vec<String>,
}

impl Starter {
    pub fn for_project(top: &Path) -> Starter {
        let mut target = TargetSpec::default();
        let mut sources = Vec::new();
        let mut left_out = Vec::new();
        let managers = lock_files::find(top);
        sources.extend(managers.iter().map(|manager| manager.lock_file.into()));
        sources.extend(devcontainer::carry_over(top, &managers, &mut target, &mut left_out));
        left_out.extend(lock_files::left_out(top));
        for manager in managers {
            manager.add_to(top, &mut target);
        }
        Starter { text: render(&target), sources, left_out }
    }
}

fn render(target: &TargetSpec) -> String {
    let mut text = format!(
        "apiVersion: {API_VERSION}\ndefaultTarget: dev\n\nprofiles:\n  claude:\n    from: builtin:claude-code\n\n\
         targets:\n  dev:\n    profile: claude\n"
    );
    if let Some(image) = &target.overrides.image {
        text += &format!("    overrides:\n      image: {}\n", scalar(image));
        text += "    hostTools: false # so that the image's own toolchains count\n";
    }
    if !target.env.is_empty() {
        text += "    env:\n";
        text.extend(
            target
                .env
                .iter()
                .map(|(name, value)| format!("      {}: {}\n", scalar(name), scalar(value))),
        );
    }
    if !target.setup.is_empty() {
        text += "    setup: # each step runs once, and sees only its inputs of the project\n";
    }
    for step in &target.setup {
        text += &format!(
            "      - run: {}\n{}",
            scalar(&step.run),
            list("        inputs", &step.inputs)
        );
    }
    if !target.services.is_empty() {
        text += "    services:\n";
        text.extend(target.services.iter().map(|(name, service)| {
            format!("      {name}:\n        run: {}\n", scalar(&service.run))
        }));
    }
    let ports = target.settings.publish.iter().flatten().map(|port| {
        match port.host.port() == port.guest && port.host.ip().is_loopback() {
            true => format!("{}{}", port.guest, port.protocol_suffix()),
            false => port.to_string(),
        }
    });
    text += &list("    guestDirs", target.settings.guest_dirs.as_deref().unwrap_or_default());
    if target.settings.publish.is_some() {
        text += &format!("    publish: [{}]\n", Vec::from_iter(ports).join(", "));
    }
    text
}

fn list(key: &str, items: &[String]) -> String {
    let quoted = Vec::from_iter(items.iter().map(|item| scalar(item)));
    if items.is_empty() { String::new() } else { format!("{key}: [{}]\n", quoted.join(", ")) }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;
    use serde_json::json;

    use super::super::{Brigfile, NAME};
    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 96, ..Default::default() })]

        #[test]
        fn any_devcontainer_gives_a_starter_that_loads_with_its_text_unchanged(text in "[-a1 :#'\"\\[\\]{},*&!|>%\n\t\u{1b}\u{2028}é.]{0,8}") {
            let top = tempfile::tempdir().unwrap();
            let file = json!({"image": text, "containerEnv": {"A": text, &text: "b"}, "postCreateCommand": text, "postStartCommand": {&text: [text]}, "forwardPorts": [text, 1, 1]});
            fs::write(top.path().join(".devcontainer.json"), file.to_string()).unwrap();
            let starter = Starter::for_project(top.path());
            let loaded = Brigfile::from_documents(NAME.as_ref(), &[(NAME.into(), starter.text)].into()).unwrap();
            match loaded.targets["dev"].spec.env.get("A") {
                Some(value) => prop_assert_eq!(value, &text),
                None => prop_assert!(starter.left_out.iter().any(|line| line.starts_with("containerEnv"))),
            }
        }
    }
}
