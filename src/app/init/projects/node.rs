//! npm, pnpm, Yarn and Bun.

use std::sync::LazyLock;

use anyhow::Result;
use regex::Regex;
use serde_json::Value;

use super::{Folder, Project, Tool, first_match, version_numbers};
use crate::protocol::USER_HOME;

/// The major version in the default image.
const DEBIANS_NODE: u32 = 20;
const VERSION: &str = r"([0-9]+(?:\.[0-9]+){0,2})";
const VERSION_FILES: [&str; 2] = [".nvmrc", ".node-version"];

/// A package's `engines.node`, as the lock files of npm and pnpm write it.
static LOCKED_NODE_RANGE: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r#"engines"?: \{[^}]*?\bnode"?: ["']?([^"',}\n]+)"#).expect("the pattern is valid")
});

/// Each with its manager. A repo that has changed manager often still has npm's.
const LOCK_FILES: [(&str, &str); 6] = [
    ("pnpm-lock.yaml", "pnpm"),
    ("yarn.lock", "yarn"),
    ("bun.lock", "bun"),
    ("bun.lockb", "bun"),
    ("npm-shrinkwrap.json", "npm"),
    ("package-lock.json", "npm"),
];

/// What the project says of its package manager.
struct Manager {
    name: &'static str,
    /// From `packageManager`.
    version: Option<String>,
    lock_file: Option<&'static str>,
}

pub fn find(folder: &Folder<'_>) -> Result<Option<Project>> {
    if !folder.has("package.json") {
        return Ok(None);
    }
    let package = folder.json("package.json")?;
    let manager = Manager::of(folder, &package);
    let file = manager.lock_file.unwrap_or("package.json");
    let lock = folder.text(manager.lock_file.unwrap_or_default())?;

    let mut project = Project::new(folder, file, manager.name);
    project.tools.push(node(folder, &package, &manager, &lock)?);
    project.hosts.add(&["registry.npmjs.org"]);
    project
        .hosts
        .add_urls_after(&folder.text(".npmrc")?, &["registry"]);
    match manager.name {
        "pnpm" => use_pnpm(&mut project, &manager, &lock),
        "yarn" => use_yarn(&mut project, &manager, &lock, folder)?,
        "bun" => use_bun(&mut project, &manager, &lock),
        _ => {
            project
                .setup
                .push(manager.install("npm ci", "npm install --no-package-lock"));
            project.hosts.add_urls_after(&lock, &["\"resolved\":"]);
        }
    }

    // `npm init` writes a script that only fails.
    let script = package["scripts"]["test"].as_str().unwrap_or_default();
    if !script.trim().is_empty() && !script.contains("no test specified") {
        // Without `CI`, some test runners go on to watch for changes.
        let command = format!("CI=true {} run test", manager.name);
        project.set_tests(command, "package.json has a `test` script");
    } else if manager.name == "bun" && folder.paths().any(|path| path.contains(".test.")) {
        project.set_tests("bun test", "there are *.test.* files");
    }
    Ok(Some(project))
}

impl Manager {
    fn of(folder: &Folder<'_>, package: &Value) -> Self {
        let declared = package["packageManager"].as_str().unwrap_or_default();
        let (declared_name, version) = declared.split_once('@').unwrap_or_default();
        let mut candidates = LOCK_FILES.to_vec();
        let is_declared = candidates.iter().any(|(_, name)| *name == declared_name);
        if is_declared {
            candidates.retain(|(_, name)| *name == declared_name);
        }
        let locked = candidates.iter().find(|(file, _)| folder.has(file));
        let name = match locked {
            Some((_, name)) => name,
            None if is_declared => candidates[0].1,
            None => "npm",
        };
        Self {
            name,
            version: first_match(VERSION, version).map(String::from),
            lock_file: locked.map(|(file, _)| *file),
        }
    }

    fn install(&self, with_lock: &str, without_lock: &str) -> String {
        match self.lock_file {
            Some(_) => with_lock.into(),
            None => without_lock.into(),
        }
    }

    fn tool(&self, package: &str, default_version: &str) -> Tool {
        let version = self.version.as_deref().unwrap_or(default_version);
        Tool {
            name: self.name,
            origin: format!("{version}, from npm"),
            packages: Vec::new(),
            steps: vec![format!(
                "RUN npm install --global --prefix /usr/local --cache /tmp/npm {package}@{version} && rm -r /tmp/npm"
            )],
        }
    }
}

fn use_pnpm(project: &mut Project, manager: &Manager, lock: &str) {
    let version = match first_match(r"lockfileVersion: '?([0-9]+)", lock) {
        Some("5") => "7",
        Some("6") => "8",
        _ => "10",
    };
    let keep_store = format!("ENV PNPM_HOME={USER_HOME}/.cache/pnpm");
    project
        .tools
        .push(manager.tool("pnpm", version).with_step(keep_store));
    project
        .setup
        .push(manager.install("pnpm install --frozen-lockfile", "pnpm install"));
    project.hosts.add_urls_after(lock, &["tarball:", "repo:"]);
}

fn use_yarn(
    project: &mut Project,
    manager: &Manager,
    lock: &str,
    folder: &Folder<'_>,
) -> Result<()> {
    project.hosts.add(&["registry.yarnpkg.com"]);
    project
        .hosts
        .add_urls_after(lock, &["resolved ", "resolution:"]);
    let is_classic = match &manager.version {
        Some(version) => version.starts_with("1."),
        None => !lock.contains("__metadata:"),
    };
    if is_classic {
        project.tools.push(manager.tool("yarn", "1"));
        project
            .setup
            .push(manager.install("yarn install --frozen-lockfile", "yarn install"));
        return Ok(());
    }
    let keep_cache = format!("ENV YARN_GLOBAL_FOLDER={USER_HOME}/.cache/yarn");
    project
        .tools
        .push(manager.tool("@yarnpkg/cli-dist", "4").with_step(keep_cache));
    let install = manager.install("yarn install --immutable", "yarn install");
    // Yarn 2 and later have a variable of their own for the proxy.
    project
        .setup
        .push(format!("YARN_HTTPS_PROXY=$HTTPS_PROXY {install}"));
    let settings = folder.text(".yarnrc.yml")?;
    project
        .hosts
        .add_urls_after(&settings, &["npmRegistryServer:"]);
    Ok(())
}

fn use_bun(project: &mut Project, manager: &Manager, lock: &str) {
    project.tools.push(manager.tool("bun", "1"));
    project
        .setup
        .push(manager.install("bun install --frozen-lockfile", "bun install"));
    if manager.lock_file == Some("bun.lock") {
        project.hosts.add_urls_after(lock, &["\": ["]);
    }
}

fn node(folder: &Folder<'_>, package: &Value, manager: &Manager, lock: &str) -> Result<Tool> {
    let version = match pinned_node(folder, package)? {
        Some(pinned) if version_numbers(&pinned).first() == Some(&DEBIANS_NODE) => None,
        Some(pinned) => Some(pinned),
        None => oldest_node(package, manager, lock)
            .filter(|oldest| *oldest > DEBIANS_NODE)
            .map(|oldest| oldest.to_string()),
    };
    let Some(version) = version else {
        let origin = format!(
            "{DEBIANS_NODE}, from Debian. It is past its end of life, and the Dockerfile says how \
             to get a newer one"
        );
        let tool = Tool::from_debian("Node.js", &[]);
        return Ok(Tool { origin, ..tool });
    };
    let image = format!("node:{version}-slim");
    let tool = Tool::from_image("Node.js", &image, "/usr/local", "/opt/node");
    Ok(tool
        .with_packages(&["libatomic1"])
        .with_step("ENV PATH=/opt/node/bin:$PATH"))
}

/// The version that a version manager would choose, as the tags of the official image name it.
fn pinned_node(folder: &Folder<'_>, package: &Value) -> Result<Option<String>> {
    if let Some(version) = folder.pinned_version(&VERSION_FILES, "nodejs")? {
        return Ok(Some(version));
    }
    for name in VERSION_FILES {
        let text = folder.text(name)?.to_lowercase();
        let tag = match text.trim() {
            "lts" | "lts/*" => Some("lts"),
            "node" | "stable" | "latest" | "current" => Some("current"),
            other => first_match("^lts/([a-z]+)$", other),
        };
        if let Some(tag) = tag {
            return Ok(Some(tag.into()));
        }
    }
    let of_volta = package["volta"]["node"].as_str().unwrap_or_default();
    Ok(first_match(VERSION, of_volta).map(String::from))
}

/// The oldest major version that the project accepts. If it accepts all newer ones too, its locked
/// packages and its manager may raise that.
fn oldest_node(package: &Value, manager: &Manager, lock: &str) -> Option<u32> {
    let own_range = package["engines"]["node"].as_str();
    if let Some(range) = own_range
        && (range.contains('<') || !range.contains(['>', '*']))
    {
        return Some(oldest_major(range));
    }
    let mut ranges = Vec::from_iter(own_range);
    for found in LOCKED_NODE_RANGE.captures_iter(lock) {
        ranges.extend(found.get(1).map(|range| range.as_str()));
    }
    let manager_version = manager.version.as_deref().unwrap_or_default();
    if manager.name == "pnpm" && version_numbers(manager_version).first() >= Some(&11) {
        ranges.push(">=22.13");
    }
    ranges.into_iter().map(oldest_major).max()
}

/// That of a range such as `^20.19 || >=22`.
fn oldest_major(range: &str) -> u32 {
    let major_of = |alternative: &str| {
        let version = alternative.trim_start_matches([' ', '>', '=', '^', '~', 'v']);
        let digits = version
            .split(|letter: char| !letter.is_ascii_digit())
            .next();
        // One such as `*` or `<25` has no lower bound.
        digits
            .and_then(|digits| digits.parse::<u32>().ok())
            .unwrap_or(0)
    };
    range.split("||").map(major_of).min().unwrap_or(0)
}
