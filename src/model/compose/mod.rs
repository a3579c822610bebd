//! The Compose files of a dev container: the service that is the workspace, and those beside it.
//!
//! Only what cannot weaken a container is read, and the rest is named as left out. A variable has
//! a value only from a committed `.env`, never from the host.

mod left_out;
mod loader;
mod mounts;
mod node;
mod service;
mod source;
#[cfg(test)]
mod tests;
mod variables;

use std::collections::{BTreeMap, BTreeSet};

pub use self::left_out::{Cause, LeftOut};
use self::loader::Loader;
use self::node::Node;
use self::service::Role;
pub use self::service::{Build, Dockerfile, Healthcheck, Mount, Service};
use self::source::Source;
use super::Fault;
use super::devcontainer::Purpose;
use super::names::RepoPath;

/// Each service is a container that every run starts.
const MAX_SERVICES: usize = 50;

/// Reads a file of the commit. It gives `None` if there is no such file.
pub type Files<'a> = &'a dyn Fn(&RepoPath) -> Result<Option<Vec<u8>>, Fault>;

/// What `devcontainer.json` asks for.
pub struct Request<'a> {
    /// For a target, only the main service's image or build is read.
    pub purpose: Purpose,
    /// Each file, with the place that names it.
    pub files: Vec<(RepoPath, Place)>,
    /// The service that is the workspace.
    pub main: &'a str,
    /// Without these, all services run that are in no profile.
    pub run_services: Option<&'a [String]>,
    /// Where the services are named.
    pub place: Place,
}

#[derive(Debug)]
pub struct Project {
    pub main: Service,
    /// The others that run. Each depends only on some of these, and none on itself.
    pub services: Vec<Service>,
}

/// A line of a file.
#[derive(Debug, Clone, PartialEq)]
pub struct Place {
    pub path: RepoPath,
    pub line: usize,
}

#[derive(Debug)]
pub struct ComposeError {
    pub path: RepoPath,
    pub fault: Fault,
}

impl Project {
    pub fn load(files: Files<'_>, request: &Request<'_>) -> Result<Self, ComposeError> {
        let loader = Loader::load(files, &request.files)?;
        let mut services = choose_services(&loader, request)?;
        let main = services.remove(request.main).unwrap_or_default();
        // The workspace is running before any service starts.
        for service in services.values_mut() {
            service.depends_on.remove(request.main);
        }
        refuse_circles(&services)?;

        Ok(Self {
            main,
            services: services.into_values().collect(),
        })
    }

    /// The main service, and then the others.
    pub fn all_services(&self) -> impl Iterator<Item = &Service> {
        std::iter::once(&self.main).chain(&self.services)
    }

    /// What the files ask for and do not get, each with its key, such as `db.privileged`.
    pub fn left_out(&self) -> Vec<(String, &LeftOut)> {
        let mut keys = Vec::new();
        for service in self.all_services() {
            for (key, left_out) in &service.left_out {
                keys.push((format!("{}.{key}", service.name), left_out));
            }
        }
        keys
    }

    /// Every name by which one service may look for another.
    pub fn host_names(&self) -> BTreeSet<String> {
        let mut names = BTreeSet::new();
        for service in self.all_services() {
            names.insert(service.name.clone());
            names.extend(service.aliases.iter().cloned());
        }
        names
    }

    /// Whether another service waits for this one to exit.
    pub fn must_complete(&self, name: &str) -> bool {
        self.all_services().any(|service| {
            let dependency = service.depends_on.get(name);
            dependency.is_some_and(|dependency| dependency.must_complete)
        })
    }
}

/// The services that are asked for, and all that those depend on.
fn choose_services(
    loader: &Loader<'_>,
    request: &Request<'_>,
) -> Result<BTreeMap<String, Service>, ComposeError> {
    let defined = loader.service_names();
    if defined.is_empty()
        && let Some((path, _)) = request.files.first()
    {
        let message = format!("there are no `services`; add `{}` there", request.main);
        return Err(ComposeError::new(path, Fault::new(1, message)));
    }
    let mut pending = Vec::new();
    for name in first_names(loader, request) {
        pending.push((name, request.place.clone()));
    }
    let mut chosen = BTreeMap::new();
    while let Some((name, place)) = pending.pop() {
        if chosen.contains_key(&name) {
            continue;
        }
        if !defined.contains(&name) {
            let known = Vec::from_iter(defined).join(", ");
            return Err(place.error(format!("there is no service `{name}`, only: {known}")));
        }
        if chosen.len() > MAX_SERVICES {
            let message = format!("over {MAX_SERVICES} services would run; list `runServices`");
            return Err(request.place.error(message));
        }
        let role = match request.purpose {
            Purpose::Target => Role::Image,
            Purpose::Workspace if name == request.main => Role::Workspace,
            Purpose::Workspace => Role::Beside,
        };
        let mut service = loader.service(&name, role)?;
        let dependencies = &mut service.depends_on;
        dependencies.retain(|name, dependency| dependency.is_required || defined.contains(name));
        for (name, dependency) in dependencies {
            pending.push((name.clone(), dependency.place.clone()));
        }
        chosen.insert(name, service);
    }
    Ok(chosen)
}

fn first_names(loader: &Loader<'_>, request: &Request<'_>) -> Vec<String> {
    if request.purpose == Purpose::Target {
        return vec![request.main.into()];
    }
    let mut names = Vec::new();
    if let Some(listed) = request.run_services {
        names.extend_from_slice(listed);
    } else {
        for name in loader.service_names() {
            if !loader.is_in_a_profile(&name) {
                names.push(name);
            }
        }
    }
    names.push(request.main.into());
    names
}

fn refuse_circles(services: &BTreeMap<String, Service>) -> Result<(), ComposeError> {
    let mut waiting = services.clone();
    loop {
        let names: BTreeSet<String> = waiting.keys().cloned().collect();
        for service in waiting.values_mut() {
            service.depends_on.retain(|name, _| names.contains(name));
        }
        waiting.retain(|_, service| !service.depends_on.is_empty());
        if waiting.len() == names.len() {
            break;
        }
    }
    let mut dependencies = waiting.values().flat_map(|found| found.depends_on.values());
    let Some(dependency) = dependencies.next() else {
        return Ok(());
    };
    let names = Vec::from_iter(waiting.keys().cloned()).join(", ");
    let message = format!("these services wait for each other: {names}; remove a `depends_on`");
    Err(dependency.place.error(message))
}

/// Whether Compose takes this for the name of a service, a host or a volume.
fn is_name(text: &str) -> bool {
    let is_allowed = |letter: char| letter.is_ascii_alphanumeric() || "._-".contains(letter);
    !text.is_empty() && !text.starts_with(['.', '-']) && text.chars().all(is_allowed)
}

impl Place {
    fn of(source: Source<'_>, node: &Node) -> Self {
        Self {
            path: source.path.clone(),
            line: node.line,
        }
    }

    pub fn error(&self, message: impl Into<String>) -> ComposeError {
        ComposeError::new(&self.path, Fault::new(self.line, message))
    }
}

impl ComposeError {
    fn new(path: &RepoPath, fault: Fault) -> Self {
        Self {
            path: path.clone(),
            fault,
        }
    }

    fn under_key(mut self, key: &str) -> Self {
        self.fault.message = format!("`{key}`: {}", self.fault.message);
        self
    }
}
