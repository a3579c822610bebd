//! A service's `volumes`, `tmpfs`, `secrets` and `configs`. None of them reaches the host.

use super::node::Node;
use super::service::{Mount, NamedFiles, RepoMount, Service};
use super::source::Source;
use super::{Cause, ComposeError, Place};

/// An item of `volumes`, in either of its two forms.
struct Volume {
    kind: String,
    from: Option<String>,
    target: String,
}

impl Service {
    pub(super) fn add_volumes(
        &mut self,
        source: Source<'_>,
        node: &Node,
    ) -> Result<(), ComposeError> {
        for item in node.items() {
            let volume = Volume::read(source, item)?;
            let target = container_path(source, item, &volume.target)?;
            let place = Place::of(source, item);
            if let Some(mount) = volume.mount(source, &place) {
                self.mounts.insert(target, mount);
            } else {
                self.mounts.remove(&target);
                self.leave_out(volume.key(), Cause::OfTheHost, place);
            }
        }
        Ok(())
    }

    /// A workspace gets no mount. Those of the repo are read only to learn where it is expected, so
    /// one that cannot be read is no fault.
    pub(super) fn add_volumes_of_workspace(&mut self, source: Source<'_>, node: &Node) {
        for item in node.items() {
            let place = Place::of(source, item);
            let Ok(volume) = Volume::read(source, item) else {
                self.leave_out("volumes", Cause::WorkspaceHasItsOwn, place);
                continue;
            };
            let target = container_path(source, item, &volume.target);
            match (target, volume.mount(source, &place)) {
                (Ok(target), Some(mount @ Mount::Repo(_))) => {
                    self.mounts.insert(target, mount);
                }
                // A project may have a dozen caches, so they share one warning.
                (_, Some(_)) => self.leave_out("volumes", Cause::WorkspaceHasItsOwn, place),
                // The official templates mount the repo by way of the folder that it is in.
                (_, None) if volume.is_folder_above_repo() => {}
                (_, None) => self.leave_out(volume.key(), Cause::OfTheHost, place),
            }
        }
    }

    pub(super) fn add_memory_folders(
        &mut self,
        source: Source<'_>,
        node: &Node,
    ) -> Result<(), ComposeError> {
        for item in source.texts(node)? {
            let without_options = item.split(':').next().unwrap_or_default();
            let target = container_path(source, node, without_options)?;
            self.mounts.insert(target, Mount::Memory);
        }
        Ok(())
    }

    /// `section` is `secrets` or `configs`.
    pub(super) fn add_named_files(
        &mut self,
        source: Source<'_>,
        section: &str,
        node: &Node,
        named_files: &NamedFiles,
    ) -> Result<(), ComposeError> {
        let default_folder = match section {
            "secrets" => "/run/secrets",
            _ => "",
        };
        for item in node.items() {
            let name = source.text_or_key(item, "source")?;
            let key = format!("{section} {name}");
            let place = Place::of(source, item);
            let Some(file) = named_files.get(&(section.into(), name.clone())) else {
                self.leave_out(key, Cause::NotCommitted, place);
                continue;
            };
            let mut target = source.text_at(item, "target")?.unwrap_or(name);
            if !target.starts_with('/') {
                target = format!("{default_folder}/{target}");
            }
            let target = container_path(source, item, &target)?;
            let mount = RepoMount {
                path: file.clone(),
                place,
                key,
                must_exist: true,
            };
            self.mounts.insert(target, Mount::Repo(mount));
        }
        Ok(())
    }
}

impl Volume {
    fn key(&self) -> String {
        let from = self.from.as_ref().filter(|from| !from.is_empty());
        format!("volumes {}", from.unwrap_or(&self.target))
    }

    /// For one that is not a path in the repo.
    fn is_folder_above_repo(&self) -> bool {
        let from = self.from.as_deref().unwrap_or_default();
        from.trim_end_matches('/')
            .split('/')
            .all(|part| part == "..")
    }

    /// Returns `None` for what would be the host's. A variable of the host's leaves an empty path.
    fn mount(&self, source: Source<'_>, place: &Place) -> Option<Mount> {
        match (self.kind.as_str(), &self.from) {
            ("tmpfs", _) => Some(Mount::Memory),
            ("volume", name) => Some(Mount::Volume(name.clone())),
            ("bind", Some(path)) if !path.is_empty() => Some(Mount::Repo(RepoMount {
                path: source.resolve(path)?,
                place: place.clone(),
                key: self.key(),
                must_exist: false,
            })),
            _ => None,
        }
    }

    fn read(source: Source<'_>, item: &Node) -> Result<Self, ComposeError> {
        let text = source.text_or_key(item, "target")?;
        if item.is_map() {
            let kind = source.text_at(item, "type")?;
            return Ok(Self {
                kind: kind.unwrap_or_else(|| "volume".into()),
                from: source.text_at(item, "source")?,
                target: text,
            });
        }
        let Some((from, rest)) = text.split_once(':') else {
            return Ok(Self {
                kind: "volume".into(),
                from: None,
                target: text,
            });
        };
        let kind = if super::is_name(from) {
            "volume"
        } else {
            "bind"
        };
        Ok(Self {
            kind: kind.into(),
            from: Some(from.into()),
            target: rest.split(':').next().unwrap_or_default().into(),
        })
    }
}

fn container_path(source: Source<'_>, node: &Node, path: &str) -> Result<String, ComposeError> {
    let trimmed = path.trim_end_matches('/');
    if !trimmed.starts_with('/') || trimmed.split('/').any(|part| part == "..") {
        let message = format!("`{path}` should be a full path in the container, such as /data");
        return Err(source.error(node, message));
    }
    Ok(trimmed.into())
}
