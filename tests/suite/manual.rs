//! The links in this project's own Markdown, and the manual's index.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use pulldown_cmark::{Event, Options, Parser, Tag, TagEnd};

use crate::support::files_in;

fn project_root() -> PathBuf {
    fs::canonicalize(env!("CARGO_MANIFEST_DIR")).unwrap()
}

fn is_markdown(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension == "md")
}

/// The destinations of a page's links and images, apart from web addresses.
fn relative_links(page: &Path) -> Vec<String> {
    let text = fs::read_to_string(page).unwrap();
    let mut links = Vec::new();
    for event in Parser::new_ext(&text, Options::ENABLE_TABLES) {
        if let Event::Start(Tag::Link { dest_url, .. } | Tag::Image { dest_url, .. }) = event
            && !dest_url.contains("://")
        {
            links.push(dest_url.to_string());
        }
    }
    links
}

/// The anchor that GitHub and Forgejo give a heading.
fn anchor_of(heading: &str) -> String {
    let mut anchor = heading.to_lowercase().replace(' ', "-");
    anchor.retain(|letter| letter.is_alphanumeric() || letter == '-' || letter == '_');
    anchor
}

fn anchors(page: &Path) -> BTreeSet<String> {
    let text = fs::read_to_string(page).unwrap();
    let mut anchors = BTreeSet::new();
    let mut heading = String::new();
    for event in Parser::new_ext(&text, Options::ENABLE_TABLES) {
        match event {
            Event::Start(Tag::Heading { .. }) => heading.clear(),
            Event::Text(words) | Event::Code(words) => heading.push_str(&words),
            Event::End(TagEnd::Heading(_)) => {
                anchors.insert(anchor_of(&heading));
            }
            _ => {}
        }
    }
    anchors
}

/// The file that a link in `page` leads to, or why it leads nowhere.
fn resolve(page: &Path, link: &str) -> Result<PathBuf, &'static str> {
    let (path, anchor) = link.split_once('#').unwrap_or((link, ""));
    let target = if path.is_empty() {
        page.to_path_buf()
    } else {
        fs::canonicalize(page.parent().unwrap().join(path)).map_err(|_| "no such file")?
    };
    if anchor.is_empty() || (is_markdown(&target) && anchors(&target).contains(anchor)) {
        Ok(target)
    } else {
        Err("no such heading")
    }
}

#[test]
fn every_relative_link_and_anchor_resolves() {
    let root = project_root();
    let mut pages = vec![root.join("README.md"), root.join("CHANGELOG.md")];
    for folder in ["docs", "decisions", "templates"] {
        pages.extend(files_in(&root.join(folder), "md"));
    }
    let mut broken = Vec::new();
    for page in &pages {
        for link in relative_links(page) {
            if let Err(cause) = resolve(page, &link) {
                broken.push(format!("{}: {link}: {cause}", page.display()));
            }
        }
    }
    assert!(broken.is_empty(), "{}", broken.join("\n"));
}

#[test]
fn a_link_to_a_missing_file_or_heading_is_noticed() {
    let index = project_root().join("docs/README.md");
    assert_eq!(resolve(&index, "#start"), Ok(index.clone()));
    assert_eq!(resolve(&index, "missing.md"), Err("no such file"));
    assert_eq!(resolve(&index, "#missing"), Err("no such heading"));
}

#[test]
fn the_index_lists_every_page() {
    let docs = project_root().join("docs");
    let index = docs.join("README.md");
    let listed: BTreeSet<PathBuf> = relative_links(&index)
        .iter()
        .filter_map(|link| resolve(&index, link).ok())
        .collect();
    let mut unlisted = files_in(&docs, "md");
    unlisted.retain(|page| *page != index && !listed.contains(page));
    assert!(unlisted.is_empty(), "docs/README.md lacks {unlisted:?}");
}
