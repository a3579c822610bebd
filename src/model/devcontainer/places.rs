//! Where a definition is, and where it expects the repo to be in the container.
//!
//! A workspace's clone is always at [`REPO_DIR`], so the place that the definition expects becomes
//! a link to that.

use super::json::Node;
use super::variables::replace_variables;
use crate::model::Fault;
use crate::model::layout::is_within;
use crate::model::names::RepoPath;
use crate::protocol::REPO_DIR;

/// The volume that holds the clone. A link that an image has there is not seen.
const VOLUME: &str = "/workspace";
const MAX_FOLDER_BYTES: usize = 255;

/// An image does not work without these, so a link never takes their place.
const SYSTEM_FOLDERS: [&str; 13] = [
    "", "/bin", "/dev", "/etc", "/home", "/lib", "/mnt", "/opt", "/root", "/sbin", "/tmp", "/usr",
    "/var",
];

#[derive(Debug, Clone, PartialEq)]
pub struct Places {
    definition: RepoPath,
    /// The name of the repo's folder on the host.
    pub(super) repo_name: String,
    /// The folder of the repo that the definition mounts. It is nearly always the top.
    mounted: RepoPath,
    /// Where the definition expects that folder.
    mount: String,
    /// Where it expects commands to run. This is `mount`, or a folder below that.
    workspace_folder: String,
    /// The definition has `workspaceFolder` or `workspaceMount`.
    pub is_declared: bool,
    /// The definition mounts the repo at [`Self::link`], and so hides what the image has there.
    pub is_mounted: bool,
}

impl Places {
    pub(super) fn read(root: &Node, path: &RepoPath, repo_name: &str) -> Result<Self, Fault> {
        let mut declared_mount = None;
        let mut mounted = Some(RepoPath::root());
        if let Some(node) = root.member("workspaceMount") {
            let text = node.text()?;
            if let Some(target) = mount_field(text, &["target", "dst", "destination"]) {
                declared_mount = Some(container_folder(&node, target, repo_name)?);
            }
            let source = mount_field(text, &["source", "src"]).unwrap_or_default();
            if let Some(below_top) = source.strip_prefix("${localWorkspaceFolder}") {
                mounted = below_top.parse().ok();
            }
        }
        let mut declared_folder = None;
        if let Some(node) = root.member("workspaceFolder") {
            declared_folder = Some(container_folder(&node, node.text()?, repo_name)?);
        }
        let is_declared = declared_mount.is_some() || declared_folder.is_some();

        let mut is_mounted = declared_mount.is_some();
        let mut mount = declared_mount.unwrap_or_else(|| format!("/workspaces/{repo_name}"));
        let workspace_folder = declared_folder.unwrap_or_else(|| mount.clone());
        // Some definitions mount the folder above the repo, to reach the repos beside it.
        if mounted.is_none() || !is_within(&workspace_folder, &mount) {
            mount.clone_from(&workspace_folder);
            is_mounted = false;
        }
        Ok(Self {
            definition: path.clone(),
            repo_name: repo_name.into(),
            mounted: mounted.unwrap_or_else(RepoPath::root),
            mount,
            workspace_folder,
            is_declared,
            is_mounted,
        })
    }

    /// Takes in a Compose file's mount of a folder of the repo, if commands are to run within it.
    /// Returns whether they are.
    pub fn note_mount(&mut self, folder: &RepoPath, target: &str) -> bool {
        if !is_within(&self.workspace_folder, target) {
            return false;
        }
        self.mounted = folder.clone();
        self.mount = target.into();
        self.is_mounted = true;
        true
    }

    /// Resolves a path that is relative to the definition. Returns `None` if it leaves the repo.
    pub fn resolve(&self, name: &str) -> Option<RepoPath> {
        let path = match name.strip_prefix(REPO_DIR) {
            // This is what `${localWorkspaceFolder}` has become.
            Some(from_top) => from_top.to_owned(),
            None if name.starts_with('/') => return None,
            None => format!("{}/{name}", self.definition.parent()),
        };
        path.parse().ok()
    }

    /// The folder in the clone in which lifecycle commands run.
    pub fn working_folder(&self) -> String {
        let below_mount = &self.workspace_folder[self.mount.len()..];
        format!("{}{below_mount}", self.link_target())
    }

    /// The folder in the clone that the definition mounts.
    pub fn link_target(&self) -> String {
        if self.mounted.is_empty() {
            return REPO_DIR.into();
        }
        format!("{REPO_DIR}/{}", self.mounted)
    }

    pub(super) fn workspace_folder_name(&self) -> &str {
        self.workspace_folder.rsplit('/').next().unwrap_or_default()
    }

    /// The path that is to be a link to the clone, if there can be one.
    pub fn link(&self) -> Option<&str> {
        let is_home = self.mount.rsplit_once('/').map(|(parent, _)| parent) == Some("/home");
        if is_home || SYSTEM_FOLDERS.contains(&&*self.mount) || is_within(&self.mount, VOLUME) {
            return None;
        }
        Some(&self.mount)
    }

    /// If the definition expects the repo in the volume, where there can be no link, this rewrites
    /// the paths in a text so that they lead to the clone.
    pub(super) fn relocate(&self, text: &str) -> String {
        if !is_within(&self.mount, VOLUME) {
            return text.into();
        }
        let is_in_name = |character: char| character.is_alphanumeric() || "._-".contains(character);
        let mut relocated = String::new();
        let mut copied = 0;
        for (start, found) in text.match_indices(&self.mount) {
            let end = start + found.len();
            let before = &text[..start];
            let continues_a_path =
                before.ends_with(is_in_name) || before.ends_with(['~', '}', ')']);
            if !continues_a_path && !text[end..].starts_with(is_in_name) {
                relocated += &text[copied..start];
                relocated += &self.link_target();
                copied = end;
            }
        }
        relocated + &text[copied..]
    }
}

/// A field of a mount that is written as for `docker run --mount`, by any of its `names`.
fn mount_field<'a>(mount: &'a str, names: &[&str]) -> Option<&'a str> {
    let mut fields = mount.split(',').filter_map(|field| field.split_once('='));
    let (_, value) = fields.find(|(name, _)| names.contains(&name.trim()))?;
    Some(value)
}

/// An absolute path with no slash at its end, so the root is empty.
fn container_folder(node: &Node, written: &str, repo_name: &str) -> Result<String, Fault> {
    let path = replace_variables(written, |variable| match variable {
        "localWorkspaceFolderBasename" => Some(repo_name.into()),
        "localWorkspaceFolder" | "containerWorkspaceFolder" => Some(REPO_DIR.into()),
        _ => Some(variable.splitn(3, ':').nth(2).unwrap_or_default().into()),
    });
    match path.parse::<RepoPath>() {
        Ok(path) if path.is_empty() => Ok(String::new()),
        Ok(path) if path.len() < MAX_FOLDER_BYTES && !path.contains(char::is_control) => {
            Ok(format!("/{path}"))
        }
        _ => Err(node.fault("does not name a folder; write a path such as /workspaces/app")),
    }
}
