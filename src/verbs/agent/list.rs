//! `brig agent ls`.

use std::path::Path;

use brig_base::json::is_default;
use brig_base::{Context, Result};
use brig_config::profile::{Catalog, Kind, Profile, SecretSpec};
use serde::Serialize;

use crate::console;
use crate::grammar::{Line, flags};

const NAME_WIDTH: usize = 15;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Listed<'a> {
    name: &'a str,
    #[serde(skip_serializing_if = "is_default")]
    aliases: Vec<&'static str>,
    kind: Kind,
    image: &'a str,
    built_in: bool,
    overrides_built_in: bool,
    unpublished: bool,
    reserved: bool,
    #[serde(skip_serializing_if = "is_default")]
    file: Option<&'a Path>,
    #[serde(skip)]
    profile: &'a Profile,
}

pub fn ls(context: &Context, line: &Line) -> Result<u8> {
    let catalog = Catalog::load(context);
    let agents = catalog.agents();
    let listed: Vec<_> = agents
        .iter()
        .map(|agent| Listed {
            name: &agent.profile.name,
            aliases: catalog.aliases(&agent.profile.name),
            kind: agent.profile.kind(),
            image: &agent.profile.image,
            built_in: agent.file.is_none(),
            overrides_built_in: agent.file.is_some()
                && Catalog::built_in(&agent.profile.name).is_some(),
            unpublished: agent.profile.unpublished,
            reserved: agent.profile.reserved,
            file: agent.file.as_deref(),
            profile: &agent.profile,
        })
        .collect();
    if line.has(&flags::JSON) {
        return console::print_report("AgentList", listed).map(|()| 0);
    }
    let headings =
        console::table(&listed.iter().map(heading).collect::<Vec<_>>(), " ", &[NAME_WIDTH]);
    let mut text = String::new();
    for (heading, agent) in headings.lines().zip(&listed) {
        text += &format!("{heading}\n");
        text.extend(
            details(agent.profile).iter().map(|detail| format!("{:NAME_WIDTH$} {detail}\n", "")),
        );
    }
    let footer = format!(
        "Your own profiles go in {}. `brig agent new <name> --from <agent>` starts one.",
        context.dirs.profiles.display()
    );
    console::print(format!("{text}\n{footer}")).map(|()| 0)
}

fn heading(agent: &Listed<'_>) -> Vec<String> {
    let origin = if agent.overrides_built_in { "(file, overrides built-in)" } else { "(file)" };
    let marks = [
        agent.profile.desc.as_deref(),
        agent.file.map(|_| origin),
        agent.unpublished.then_some("(no published image)"),
    ];
    let aliases = agent.aliases.iter().map(|alias| format!("({alias})")).collect();
    vec![
        agent.name.into(),
        aliases,
        marks.into_iter().flatten().collect::<Vec<_>>().join(" ").replace('\n', " "),
    ]
}

fn details(profile: &Profile) -> Vec<String> {
    let secrets = |keep: fn(&SecretSpec) -> bool| {
        profile.secrets.iter().filter(|spec| keep(spec)).map(|spec| spec.name.as_str()).collect()
    };
    let lists: [(&str, Vec<&str>); 5] = [
        ("environment:", profile.env.iter().map(|binding| binding.name.as_str()).collect()),
        ("secrets:", secrets(|_| true)),
        ("  from your host:", secrets(|spec| !spec.sources().is_empty())),
        ("  by hand:", secrets(|spec| spec.sources().is_empty())),
        ("never forwarded:", profile.deny.iter().map(String::as_str).collect()),
    ];
    let lists = lists
        .into_iter()
        .filter(|(_, names)| !names.is_empty())
        .map(|(label, names)| format!("{label} {}", names.join(", ")));
    [format!("image {}, home {}", profile.image, profile.guest_home)]
        .into_iter()
        .chain(lists)
        .collect()
}
