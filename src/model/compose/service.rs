//! One service, as the files that mention it build it up.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::node::{Merge, Node, Value};
use super::source::Source;
use super::variables::Variables;
use super::{Cause, ComposeError, LeftOut, Place};
use crate::model::image_name;
use crate::model::names::RepoPath;

/// The loader reads these keys.
const KEYS_OF_THE_LOADER: [&str; 2] = ["extends", "profiles"];

/// These keys change nothing that a test could see, so they are not named as left out.
const KEYS_WITHOUT_EFFECT: [&str; 8] = [
    "init",
    "labels",
    "logging",
    "pull_policy",
    "stdin_open",
    "stop_grace_period",
    "stop_signal",
    "tty",
];

/// A workspace has agentlab's own program, folder and mounts.
const KEYS_THAT_A_WORKSPACE_LACKS: [&str; 5] =
    ["configs", "entrypoint", "secrets", "tmpfs", "working_dir"];

const CONDITIONS: [&str; 3] = [
    "service_started",
    "service_healthy",
    "service_completed_successfully",
];

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Service {
    pub name: String,
    /// Where it is first defined.
    pub place: Option<Place>,
    pub image: Option<String>,
    /// If it has this, `image` is only what Compose would call the result.
    pub build: Option<Build>,
    /// With what its env files give.
    pub environment: Variables,
    pub command: Option<Vec<String>>,
    pub entrypoint: Option<Vec<String>>,
    pub user: Option<String>,
    pub working_dir: Option<String>,
    pub healthcheck: Healthcheck,
    /// Compose would start it again if it exited with an error.
    pub restarts: bool,
    pub depends_on: BTreeMap<String, Dependency>,
    /// By their paths in the container.
    pub mounts: BTreeMap<String, Mount>,
    /// The names that it has besides its own.
    pub aliases: BTreeSet<String>,
    /// The ports that it says it listens on.
    pub ports: BTreeSet<u16>,
    role: Role,
    pub(super) env_files: Vec<(RepoPath, Place)>,
    /// What it asks for and does not get.
    pub(super) left_out: BTreeMap<String, LeftOut>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub enum Role {
    /// It is the dev container itself.
    Workspace,
    #[default]
    Beside,
    /// It only gives a target its image.
    Image,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Build {
    pub place: Place,
    pub context: RepoPath,
    pub dockerfile: Dockerfile,
    pub target: Option<String>,
    pub args: Variables,
}

#[derive(Debug, Clone, PartialEq)]
pub enum Dockerfile {
    /// It is relative to the build's context.
    Path(String),
    Inline(String),
}

/// Whatever is `None` is taken from the image.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Healthcheck {
    /// It starts with `CMD`, `CMD-SHELL` or `NONE`.
    pub test: Option<Vec<String>>,
    pub interval: Option<Duration>,
    pub timeout: Option<Duration>,
    pub start_period: Option<Duration>,
    pub retries: Option<u32>,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Dependency {
    pub place: Place,
    /// The other service must have exited with 0, and not merely be ready.
    pub must_complete: bool,
    pub is_required: bool,
}

#[derive(Debug, Clone, PartialEq)]
pub enum Mount {
    Repo(RepoMount),
    /// An empty folder on disk. Services that give the same name share it.
    Volume(Option<String>),
    Memory,
}

/// A file or a folder of the repo.
#[derive(Debug, Clone, PartialEq)]
pub struct RepoMount {
    pub path: RepoPath,
    pub place: Place,
    /// What the Compose file calls it, such as `volumes ./sql` or `secrets password`.
    pub key: String,
    /// A secret or a config is a file, so an empty folder cannot stand in for it.
    pub must_exist: bool,
}

/// The file behind each of the project's `secrets` and `configs`, by section and name.
pub type NamedFiles = BTreeMap<(String, String), RepoPath>;

impl Service {
    pub(super) fn new(name: &str, role: Role) -> Self {
        Self {
            name: name.into(),
            role,
            ..Self::default()
        }
    }

    /// Fails if no container could be made of it. `place` is where it is first defined.
    pub(super) fn check(&self, place: &Place) -> Result<(), ComposeError> {
        let name = &self.name;
        if self.build.is_none() && self.image.as_deref() == Some("") {
            return Err(place.error(format!(
                "the `image` of the service `{name}` is empty; if it is a variable, give that a \
                 default, as in `${{NAME:-postgres}}`"
            )));
        }
        if self.build.is_none() && self.image.is_none() {
            let message = format!("the service `{name}` has neither `image` nor `build`; add one");
            return Err(place.error(message));
        }
        if self.build.is_none()
            && let Some(image) = &self.image
            && !image_name::is_valid(image)
        {
            return Err(place.error(format!(
                "the image of `{name}` is `{image}`, which is not an image's name; if it has a \
                 variable, write ${{NAME:-default}}"
            )));
        }
        let mut names = vec![name];
        names.extend(&self.aliases);
        for mount in self.mounts.values() {
            if let Mount::Volume(Some(volume)) = mount {
                names.push(volume);
            }
        }
        match names.into_iter().find(|name| !super::is_name(name)) {
            Some(name) => Err(place.error(format!(
                "`{name}` is not a name; use only letters, digits, `.`, `_` and `-`"
            ))),
            None => Ok(()),
        }
    }

    /// Adds what one file says of the service to what the earlier files said.
    pub(super) fn apply(
        &mut self,
        source: Source<'_>,
        definition: &Node,
        named_files: &NamedFiles,
    ) -> Result<(), ComposeError> {
        for (key, node) in source.entries(definition)? {
            if node.merge != Merge::Combine {
                self.reset(key);
            }
            if node.merge == Merge::Remove || node.is_null() {
                continue;
            }
            if self.role == Role::Workspace && KEYS_THAT_A_WORKSPACE_LACKS.contains(&key.as_str()) {
                self.leave_out(key, Cause::WorkspaceHasItsOwn, Place::of(source, node));
                continue;
            }
            let applied = match key.as_str() {
                "image" | "build" => self.apply_key(source, key, node),
                _ if self.role == Role::Image => Ok(()),
                // A dev container's command only keeps it running, which agentlab's does too.
                "command" if self.role == Role::Workspace => Ok(()),
                "volumes" if self.role == Role::Workspace => {
                    self.add_volumes_of_workspace(source, node);
                    Ok(())
                }
                "secrets" | "configs" => self.add_named_files(source, key, node, named_files),
                _ => self.apply_key(source, key, node),
            };
            applied.map_err(|error| error.under_key(&format!("services.{}.{key}", self.name)))?;
        }
        Ok(())
    }

    fn apply_key(
        &mut self,
        source: Source<'_>,
        key: &str,
        node: &Node,
    ) -> Result<(), ComposeError> {
        self.leave_out_unset_variables(source, key, node);
        match key {
            "image" => self.image = Some(source.text(node)?),
            "build" => self.apply_build(source, node)?,
            "environment" => self.environment.extend(source.assignments(node)?),
            "env_file" => self.add_env_files(source, node)?,
            "command" => self.command = Some(source.words(node)?),
            "entrypoint" => self.entrypoint = Some(source.words(node)?),
            "user" => self.user = Some(source.text(node)?),
            "working_dir" => self.working_dir = Some(source.text(node)?),
            "healthcheck" => self.apply_healthcheck(source, node)?,
            "restart" => self.restarts = !matches!(&*source.text(node)?, "no" | "false" | ""),
            "depends_on" => self.add_dependencies(source, node)?,
            "links" => self.add_links(source, node)?,
            "network_mode" => self.apply_network_mode(source, node)?,
            "networks" => self.add_network_aliases(source, node)?,
            "hostname" | "container_name" => self.aliases.extend([source.text(node)?]),
            "volumes" => self.add_volumes(source, node)?,
            "tmpfs" => self.add_memory_folders(source, node)?,
            // No port is published, since the workspace reaches the service without that.
            "expose" | "ports" => self.add_ports(source, node)?,
            _ if KEYS_OF_THE_LOADER.contains(&key) => {}
            _ if key.starts_with("x-") || KEYS_WITHOUT_EFFECT.contains(&key) => {}
            _ => self.leave_out_key(key, Place::of(source, node)),
        }
        Ok(())
    }

    /// Forgets what earlier files said under a key.
    fn reset(&mut self, key: &str) {
        self.left_out
            .retain(|what, _| what.split([' ', '.']).next() != Some(key));
        match key {
            "image" => self.image = None,
            "build" => self.build = None,
            "environment" => self.environment.clear(),
            "env_file" => self.env_files.clear(),
            "command" => self.command = None,
            "entrypoint" => self.entrypoint = None,
            "user" => self.user = None,
            "working_dir" => self.working_dir = None,
            "healthcheck" => self.healthcheck = Healthcheck::default(),
            "restart" => self.restarts = false,
            "depends_on" => self.depends_on.clear(),
            "volumes" => self.mounts.clear(),
            "ports" => self.ports.clear(),
            _ => {}
        }
    }

    fn apply_build(&mut self, source: Source<'_>, node: &Node) -> Result<(), ComposeError> {
        let mut build = match self.build.take() {
            Some(build) => build,
            None => Build {
                place: Place::of(source, node),
                context: source.path_in_repo(node, ".")?,
                dockerfile: Dockerfile::Path("Dockerfile".into()),
                target: None,
                args: Variables::new(),
            },
        };
        let Value::Map(entries) = &node.value else {
            build.context = source.path_in_repo(node, &source.text(node)?)?;
            self.build = Some(build);
            return Ok(());
        };
        for (key, value) in entries {
            match key.as_str() {
                _ if value.is_null() => {}
                "context" => build.context = source.path_in_repo(value, &source.text(value)?)?,
                "dockerfile" => build.dockerfile = Dockerfile::Path(source.text(value)?),
                "dockerfile_inline" => build.dockerfile = Dockerfile::Inline(source.text(value)?),
                "target" => build.target = Some(source.text(value)?),
                "args" => build.args.extend(source.assignments(value)?),
                _ => self.leave_out_key(&format!("build.{key}"), Place::of(source, value)),
            }
        }
        self.build = Some(build);
        Ok(())
    }

    fn add_env_files(&mut self, source: Source<'_>, node: &Node) -> Result<(), ComposeError> {
        for item in node.items() {
            let path = source.text_or_key(item, "path")?;
            let place = Place::of(source, item);
            match source.resolve(&path) {
                Some(path) => self.env_files.push((path, place)),
                None => self.leave_out(format!("env_file {path}"), Cause::OfTheHost, place),
            }
        }
        Ok(())
    }

    fn add_dependencies(&mut self, source: Source<'_>, node: &Node) -> Result<(), ComposeError> {
        let Value::Map(entries) = &node.value else {
            for item in node.items() {
                self.depend_on(source.text(item)?, Place::of(source, item));
            }
            return Ok(());
        };
        for (name, settings) in entries {
            let condition = source.text_at(settings, "condition")?;
            if let Some(condition) = &condition
                && !CONDITIONS.contains(&condition.as_str())
            {
                let message = format!("`condition` must be one of {}", CONDITIONS.join(", "));
                return Err(source.error(settings, message));
            }
            let dependency = Dependency {
                place: Place::of(source, settings),
                must_complete: condition.as_deref() == Some("service_completed_successfully"),
                is_required: source.text_at(settings, "required")?.as_deref() != Some("false"),
            };
            self.depends_on.insert(name.clone(), dependency);
        }
        Ok(())
    }

    fn depend_on(&mut self, name: String, place: Place) {
        self.depends_on.entry(name).or_insert(Dependency {
            place,
            must_complete: false,
            is_required: true,
        });
    }

    /// All names lead to one address, so it does not matter which service has a link's alias.
    fn add_links(&mut self, source: Source<'_>, node: &Node) -> Result<(), ComposeError> {
        for link in source.texts(node)? {
            let (name, alias) = link.split_once(':').unwrap_or((&link, &link));
            self.depend_on(name.into(), Place::of(source, node));
            self.aliases.insert(alias.into());
        }
        Ok(())
    }

    /// Every service shares the workspace's loopback, which is all that `service:NAME` asks for.
    fn apply_network_mode(&mut self, source: Source<'_>, node: &Node) -> Result<(), ComposeError> {
        match source.text(node)?.strip_prefix("service:") {
            Some(name) => self.depend_on(name.into(), Place::of(source, node)),
            None => self.leave_out_key("network_mode", Place::of(source, node)),
        }
        Ok(())
    }

    fn add_network_aliases(&mut self, source: Source<'_>, node: &Node) -> Result<(), ComposeError> {
        for (_, settings) in node.entries() {
            if let Some(aliases) = settings.get("aliases") {
                self.aliases.extend(source.texts(aliases)?);
            }
        }
        Ok(())
    }

    /// An item is `[[HOST:]PUBLISHED:]PORT[-LAST][/PROTOCOL]`, or a map with a `target`.
    fn add_ports(&mut self, source: Source<'_>, node: &Node) -> Result<(), ComposeError> {
        for item in node.items() {
            let text = source.text_or_key(item, "target")?;
            let inside = text.rsplit(':').next().unwrap_or_default();
            let first = inside.trim_end_matches("/tcp").split('-').next();
            self.ports
                .extend(first.and_then(|port| port.parse::<u16>().ok()));
        }
        Ok(())
    }

    fn apply_healthcheck(&mut self, source: Source<'_>, node: &Node) -> Result<(), ComposeError> {
        for (key, value) in source.entries(node)? {
            let check = &mut self.healthcheck;
            match key.as_str() {
                "test" => check.test = Some(health_test(source, value)?),
                "interval" => check.interval = source.duration(value)?,
                "timeout" => check.timeout = source.duration(value)?,
                "start_period" => check.start_period = source.duration(value)?,
                "retries" => {
                    let not_a_number = |_| source.error(value, "`retries` should be a number");
                    check.retries = Some(source.text(value)?.parse().map_err(not_a_number)?);
                }
                "disable" | "start_interval" => {}
                _ if key.starts_with("x-") => {}
                _ => self.leave_out_key(&format!("healthcheck.{key}"), Place::of(source, value)),
            }
        }
        if source.text_at(node, "disable")?.as_deref() == Some("true") {
            self.healthcheck.test = Some(vec!["NONE".into()]);
        }
        Ok(())
    }
}

fn health_test(source: Source<'_>, node: &Node) -> Result<Vec<String>, ComposeError> {
    if matches!(node.value, Value::Text(_)) {
        return Ok(vec!["CMD-SHELL".into(), source.text(node)?]);
    }
    let words = source.texts(node)?;
    match words.first().map(String::as_str) {
        Some("NONE") => Ok(words),
        Some("CMD" | "CMD-SHELL") if words.len() > 1 => Ok(words),
        _ => Err(source.error(node, "write `test` as [CMD, program] or as one shell line")),
    }
}
