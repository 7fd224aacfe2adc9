//! Maven's `settings.xml`. A repository gets the login of the server that has its id.

use std::collections::BTreeMap;
use std::ops::Range;

use brig_base::tokens;
use roxmltree::{Document, Node};

use super::finder::{File, Finder};
use super::login::{Kind, Login, split_url};
use crate::reading::substitute;

/// The elements that the guest does not get. They hold logins, or name what only the host has.
const OF_HOST: [&str; 3] = ["servers", "proxies", "localRepository"];
const REPOSITORIES: [&str; 3] = ["mirror", "repository", "pluginRepository"];

fn check(file: &File) -> Result<(), String> {
    Document::parse(&file.text)
        .map(drop)
        .map_err(|error| format!("line {} is not valid XML", error.pos().row))
}

fn child<'a>(node: Node<'a, 'a>, name: &str) -> Option<Node<'a, 'a>> {
    node.children().find(|child| child.has_tag_name(name))
}

/// The text of a child element, with each `${env.NAME}` replaced.
fn text(finder: &Finder<'_>, node: Node<'_, '_>, name: &str) -> Option<String> {
    Some(substitute(child(node, name)?.text()?.trim(), ["${env.", "}"], |name| {
        finder.context.var(name)
    }))
}

fn repositories<'a>(document: &'a Document<'a>) -> impl Iterator<Item = Node<'a, 'a>> {
    let is_for_publishing = |node: &Node<'_, '_>| {
        node.ancestors().any(|above| above.has_tag_name("distributionManagement"))
    };
    document.descendants().filter(move |node| {
        REPOSITORIES.iter().any(|name| node.has_tag_name(*name)) && !is_for_publishing(node)
    })
}

pub(super) fn read(finder: &mut Finder<'_>) {
    let mut logins = BTreeMap::new();
    for (file, ()) in finder.parsed(&["~/.m2/settings.xml"], check) {
        let Ok(document) = Document::parse(&file.text) else { continue };
        for server in document.descendants().filter(|node| node.has_tag_name("server")) {
            logins.extend(
                text(finder, server, "id")
                    .and_then(|id| Some((id.clone(), login_of(finder, &file, &id, server)?))),
            );
        }
        // A comment may hold an old login.
        let is_left_out = |node: &Node<'_, '_>| {
            node.is_comment() || OF_HOST.iter().any(|name| node.has_tag_name(*name))
        };
        let mut edits = Vec::from_iter(
            document.descendants().filter(is_left_out).map(|node| (node.range(), String::new())),
        );
        for property in document
            .descendants()
            .filter(|node| node.parent().is_some_and(|above| above.has_tag_name("properties")))
        {
            let name = property.tag_name().name();
            if property.is_element()
                && tokens::may_be_secret(name, property.text().unwrap_or_default())
            {
                finder.leave_out(&file.shown, format!("the property {name}"));
                edits.push((property.range(), String::new()));
            }
        }
        for repository in repositories(&document) {
            let (Some(node), Some(written)) =
                (child(repository, "url"), text(finder, repository, "url"))
            else {
                continue;
            };
            let given = finder.registry(&file.shown, &written, Kind::Files);
            finder.java_urls.extend(split_url(&given).map(|(url, _)| url));
            let login = text(finder, repository, "id").and_then(|id| logins.get(&id).cloned());
            if let Some((login, (url, _))) = login.zip(split_url(&given)) {
                finder.grant(&url, Kind::Files, &file.shown, login);
            }
            edits.push((
                node.range(),
                format!("<url>{}</url>", given.replace('&', "&amp;").replace('<', "&lt;")),
            ));
        }
        finder.write(".m2/settings.xml", tokens::masked(&edited(&file.text, edits), "REDACTED"));
    }

    for (file, ()) in finder.parsed(&["pom.xml"], check) {
        let Ok(document) = Document::parse(&file.text) else { continue };
        for repository in repositories(&document) {
            let written = |name: &str| Some(child(repository, name)?.text()?.trim());
            finder.java_urls.extend(written("url").and_then(split_url).map(|(url, _)| url));
            if let Some(((id, login), (url, _))) = written("id")
                .and_then(|id| logins.get_key_value(id))
                .zip(written("url").and_then(split_url))
            {
                finder.grant_by(
                    &file,
                    &url,
                    Kind::Files,
                    &format!("your Maven login {id}"),
                    login.clone(),
                );
            }
        }
    }
}

fn login_of(finder: &mut Finder<'_>, file: &File, id: &str, server: Node<'_, '_>) -> Option<Login> {
    if let Some(header) = server.descendants().find(|node| node.has_tag_name("property")) {
        return Some(Login::in_header(
            &text(finder, header, "name")?,
            text(finder, header, "value")?,
        ));
    }
    let password = text(finder, server, "password").filter(|text| !text.contains("${"))?;
    if password.starts_with('{') && password.ends_with('}') {
        finder.leave_out(
            &file.shown,
            format!(
                "the encrypted password of {id}; write ${{env.NAME}} there, and set that variable"
            ),
        );
        return None;
    }
    Some(Login::basic(&text(finder, server, "username").unwrap_or_default(), &password))
}

/// `text` with each range replaced. A range inside an earlier one goes with that.
fn edited(text: &str, mut edits: Vec<(Range<usize>, String)>) -> String {
    edits.sort_by_key(|(range, _)| range.start);
    let (mut result, mut end) = (String::new(), 0);
    for (range, new) in edits {
        if range.start >= end {
            result = result + &text[end..range.start] + &new;
            end = range.end;
        }
    }
    result + &text[end..]
}
